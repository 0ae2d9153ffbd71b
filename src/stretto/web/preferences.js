// Small values that outlive the tab. Servers that share an origin differ in their prefix.

const scoped = (name) => `stretto:${location.pathname}:${name}`;
const unsaved = new Map();

export function recall(name) {
  try {
    return unsaved.has(name) ? unsaved.get(name) : JSON.parse(localStorage.getItem(scoped(name)));
  } catch {
    return null;
  }
}

export function remember(name, value) {
  try {
    localStorage.setItem(scoped(name), JSON.stringify(value));
  } catch {
    unsaved.set(name, value); // the browser forbids storage, so it lasts as long as the tab
  }
}
