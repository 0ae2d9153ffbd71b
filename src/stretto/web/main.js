// Starts the page, and shows what its address names: #chat/ID, #status, or else a new chat.

import { catchUp, deleteConversation, isReplying, openConversation } from "./chat.js";
import { byId, icon, report } from "./dom.js";
import { lookAtServer } from "./server.js";
import { drawSidebar, onDelete } from "./sidebar.js";
import { drawStatus, watchStatus } from "./status.js";

const showsStatus = () => location.hash === "#status";

async function route() {
  byId("status").hidden = !showsStatus();
  byId("chat").hidden = showsStatus();
  if (showsStatus()) {
    document.title = "Status · Stretto";
    drawStatus();
  } else {
    await openConversation(location.hash.match(/^#chat\/(.+)/)?.[1]);
  }
  await drawSidebar();
}

for (const control of document.querySelectorAll("[data-icon]")) {
  control.prepend(icon(control.dataset.icon));
}
onDelete(deleteConversation);
addEventListener("unhandledrejection", ({ reason }) => report(reason));
addEventListener("hashchange", route);
addEventListener("focus", () => catchUp().then(drawSidebar));
route();
lookAtServer().then(() => watchStatus(() => showsStatus() || isReplying()));
