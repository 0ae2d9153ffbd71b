// The list of conversations, with export and import. On a narrow screen it is a drawer.

import { exportAll, importFile } from "./archive.js";
import { byId, counted, element, iconButton, notify, report } from "./dom.js";
import * as store from "./store.js";

const sidebar = byId("sidebar");
const narrow = matchMedia("(width < 50rem)");
let deleteConversation = null;
let listed = "";

export const onDelete = (action) => (deleteConversation = action);

export async function drawSidebar() {
  const titles = await store.titles();
  // Drawing it anew would take the focus out of it.
  if (listed !== JSON.stringify(titles)) byId("conversations").replaceChildren(...titles.map(row));
  listed = JSON.stringify(titles);
  byId("export").disabled = !titles.length;
  for (const link of sidebar.querySelectorAll("a")) {
    link.ariaCurrent = link.hash === location.hash ? "page" : null;
  }
}

function row({ id, title }) {
  const remove = async () => {
    if (!confirm(`Delete “${title}”?`)) return;
    await deleteConversation(id);
    await drawSidebar();
  };
  const link = element("a", { className: "row", href: `#chat/${id}`, title, dir: "auto" }, title);
  return element("li", {}, link, iconButton("delete", `Delete ${title}`, remove));
}

const closeDrawer = () => sidebar.popover && sidebar.togglePopover(false);
const fitScreen = () => (sidebar.popover = narrow.matches ? "auto" : null);

narrow.onchange = fitScreen;
fitScreen();
sidebar.onclick = ({ target }) => void (target.closest("a") && closeDrawer());
byId("export").onclick = exportAll;
byId("import").onclick = () => byId("archive").click();
byId("archive").onchange = async ({ target }) => {
  const [file] = target.files;
  target.value = ""; // so that the same file can be chosen again
  closeDrawer();
  await importFile(file).then((added) => notify(`Imported ${counted(added, "new conversation")}.`), report);
  await drawSidebar();
};
