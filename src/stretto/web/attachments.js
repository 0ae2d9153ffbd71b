// Images, sounds and videos in a message. Each is a name and a data URL.

import { element, iconButton } from "./dom.js";
import { mediaKinds } from "./server.js";

const LARGEST_MIB = 90; // in base64, that still fits into a request

export const kindOf = ({ url }) => url.slice("data:".length, url.indexOf("/"));

export async function readAttachment(file) {
  const kinds = mediaKinds();
  if (!kinds.includes(file.type.split("/")[0])) {
    const readable = kinds.length ? `${kinds.join(" and ")} files` : "no files";
    throw new Error(`${file.name} cannot be attached: this model reads ${readable}.`);
  }
  if (file.size > LARGEST_MIB * 2 ** 20) {
    throw new Error(`${file.name} is larger than the limit of ${LARGEST_MIB} MiB.`);
  }
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, url: reader.result });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}

/** With `onRemove`, each has a button that takes it out of the list. */
export function previews(attachments, onRemove) {
  return attachments.map((attachment) => {
    const remove = () => {
      attachments.splice(attachments.indexOf(attachment), 1);
      figure.remove();
      onRemove();
    };
    const button = onRemove && iconButton("close", `Remove ${attachment.name}`, remove);
    const figure = element("figure", {}, preview(attachment), button);
    return figure;
  });
}

function preview(attachment) {
  const { name, url: src } = attachment;
  return kindOf(attachment) === "image"
    ? element("img", { src, alt: name, title: name })
    : element(kindOf(attachment), { src, controls: true, title: name });
}
