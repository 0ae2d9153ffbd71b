// Conversations, in IndexedDB. archive.js gives their shape.

const STORE = "conversations";
let database = null;

export const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

export const read = (id) => transact("readonly", (store) => store.get(id));
export const readAll = () => transact("readonly", (store) => store.getAll());
export const remove = (id) => transact("readwrite", (store) => store.delete(id));

/** All of them, or none. */
export const write = (...conversations) =>
  transact("readwrite", (store) => conversations.forEach((each) => store.put(each)));

/** The newest first. Only the index is read, since conversations may hold large files. */
export function titles() {
  return transact("readonly", (store) => {
    const result = [];
    store.index("listing").openKeyCursor(null, "prev").onsuccess = ({ target }) => {
      if (!target.result) return;
      result.push({ id: target.result.primaryKey, title: target.result.key[1] });
      target.result.continue();
    };
    return { result };
  });
}

async function transact(mode, act) {
  try {
    const transaction = (await (database ??= open())).transaction(STORE, mode);
    const request = act(transaction.objectStore(STORE));
    return await new Promise((resolve, reject) => {
      transaction.oncomplete = () => resolve(request?.result);
      transaction.onabort = () => reject(transaction.error);
    });
  } catch (error) {
    database = null; // a browser may close it at any time
    throw new Error(`This browser cannot keep conversations: ${error?.message || error?.name}`);
  }
}

function open() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("stretto", 1);
    request.onupgradeneeded = () =>
      request.result
        .createObjectStore(STORE, { keyPath: "id" })
        .createIndex("listing", ["updated", "title"]);
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
