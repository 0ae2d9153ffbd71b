// What the server offers: its model or a router's models, and what the chosen one can do.

import { get } from "./api.js";
import { byId, element, number } from "./dom.js";
import { recall, remember } from "./preferences.js";

const RETRY_MS = 2000;
const MODALITIES = { image: "vision", audio: "audio", video: "video" };

export const server = {
  model: "",
  isRouter: false,
  props: null, // unknown until the model is loaded
};
let latestLook = 0;

/** The query of a GET route that asks about the chosen model without loading it. */
export const aboutModel = () => (server.isRouter ? { model: server.model, autoload: false } : {});

/** Where the model is not loaded yet, all kinds: the server then says what it cannot read. */
export const mediaKinds = () =>
  Object.keys(MODALITIES).filter(
    (kind) => !server.props || server.props.modalities?.[MODALITIES[kind]],
  );

/** Tries until the server answers. Only with `load` does a router load the model. */
export async function lookAtServer({ load = false } = {}) {
  const look = ++latestLook;
  const show = (state) => look === latestLook && draw(state);
  try {
    if (load) {
      show("Loading…");
      await get("props", { model: server.model });
    }
    const { data: models } = await get("models");
    if (look !== latestLook) return;
    const chosen = choose(models);
    const state = server.isRouter ? (chosen?.status.value ?? "no models") : "loaded";
    const props = state === "loaded" ? await get("props", aboutModel()) : null;
    if (look === latestLook) server.props = props;
    show("");
  } catch (error) {
    show(error.message);
    if (error.passing && !load) setTimeout(() => look === latestLook && lookAtServer(), RETRY_MS);
  }
}

function choose(models) {
  server.isRouter = models.every((model) => model.status);
  const chosen =
    models.find((model) => model.id === (server.model || recall("model"))) ??
    models.find((model) => model.status?.value === "loaded") ??
    models[0];
  server.model = chosen?.id ?? "";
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
  byId("files").accept = kinds.map((kind) => `${kind}/*`).join();
  const { n_ctx: context, model_ftype: type } = server.props ?? {};
  const facts = context ? [type, `${number(context)} tokens`, ["text", ...kinds].join(", ")] : [];
  byId("abilities").replaceChildren(...facts.map((fact) => element("span", {}, fact)));
}

byId("model").onchange = ({ target }) => {
  Object.assign(server, { model: target.value, props: null });
  remember("model", server.model);
  lookAtServer({ load: true });
};
