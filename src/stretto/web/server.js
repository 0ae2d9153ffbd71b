// What the server offers: its model or a router's models, and what the chosen one can do.

import { get } from "./api.js";
import { byId, element, number, report } from "./dom.js";
import { recall, remember } from "./preferences.js";
import { canRecord } from "./recorder.js";

const RETRY_MS = 2000;
const MODALITIES = { image: "vision", audio: "audio", video: "video" };

export const server = {
  model: "",
  isRouter: false,
  chats: true,
  props: null, // unknown until the model is loaded
};
let latestLook = 0;

/** The query of a GET route that asks about the chosen model without loading it. */
export const aboutModel = () => (server.isRouter ? { model: server.model, autoload: false } : {});

/** The query of a call that the user has asked for, which loads it even if a request would not. */
export const loadingModel = () => (server.isRouter ? { model: server.model, autoload: true } : {});

/** Where the model is not loaded yet, all kinds: the server then says what it cannot read. */
export const mediaKinds = () =>
  Object.keys(MODALITIES).filter(
    (kind) => server.chats && (!server.props || server.props.modalities?.[MODALITIES[kind]]),
  );

/** Tries until the server answers. Only with `load` does a router load the model. */
export async function lookAtServer({ load = false } = {}) {
  const look = ++latestLook;
  const show = (state) => look === latestLook && draw(state);
  const retry = () => setTimeout(() => look === latestLook && lookAtServer(), RETRY_MS);
  if (load) {
    show("Loading…");
    await get("props", loadingModel()).catch(report);
  }
  try {
    const listing = await get("models");
    if (look !== latestLook) return;
    const chosen = choose(listing);
    const state = server.isRouter ? chosen?.status.value : "loaded";
    const props = ["loaded", "sleeping"].includes(state) ? await get("props", aboutModel()) : null;
    if (look === latestLook) server.props = props;
    if (["loading", "downloading"].includes(state)) retry();
    show("");
  } catch (error) {
    show(error.message);
    if (error.passing) retry();
  }
}

/** A router knows what a model can do only once it has been loaded. */
const mayChat = (model) => model?.capabilities?.includes("completion") ?? true;

function choose({ data: models, models: [only] = [] }) {
  server.isRouter = models.every((model) => model.status);
  const chosen =
    models.find((model) => model.id === (server.model || recall("model"))) ??
    models.find((model) => model.status?.value === "loaded" && mayChat(model)) ??
    models.find(mayChat) ??
    models[0];
  server.model = chosen?.id ?? "";
  server.chats = mayChat(server.isRouter ? chosen : only);
  if (server.isRouter) byId("model").replaceChildren(...models.map(option));
  return chosen;
}

function option({ id, status }) {
  const state = status.failed ? "failed" : status.value;
  return new Option(state === "loaded" ? id : `${id} (${state})`, id, false, id === server.model);
}

function draw(state) {
  const picks = server.isRouter && Boolean(server.model);
  const kinds = mediaKinds();
  byId("server-state").textContent = byId("server-state").title = state;
  byId("model").hidden = !picks;
  byId("model-name").hidden = picks;
  byId("model-name").textContent = server.model || (server.isRouter ? "No models" : "");
  byId("attach").hidden = !kinds.length;
  byId("record").hidden = !(canRecord && server.props && kinds.includes("audio"));
  byId("invitation").textContent = server.chats ? "Start a conversation" : "This model does not chat";
  byId("files").accept = kinds.map((kind) => `${kind}/*`).join();
  const { n_ctx: context, model_ftype: type } = server.props ?? {};
  const reads = ["text", ...kinds].join(", ");
  const facts = context && server.chats ? [type, `${number(context)} tokens`, reads] : [];
  byId("abilities").replaceChildren(...facts.map((fact) => element("span", {}, fact)));
}

byId("model").onchange = ({ target }) => {
  Object.assign(server, { model: target.value, chats: true, props: null });
  remember("model", server.model);
  lookAtServer({ load: true });
};
