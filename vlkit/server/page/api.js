// Calling the server. Paths are relative, so that a proxy can put the page under any prefix.

import { byId } from "./dom.js";

let key = ""; // in memory only
let asking = null;

// One dialog serves all the requests that wait for the key. False if it is dismissed.
function askForKey() {
  const dialog = byId("key-dialog");
  return (asking ??= new Promise((resolve) => {
    byId("key-error").textContent = key ? "That key was refused." : "";
    dialog.returnValue = "";
    dialog.onclose = () => {
      asking = null;
      if (dialog.returnValue) key = byId("key").value.trim();
      resolve(Boolean(dialog.returnValue));
    };
    dialog.showModal();
    byId("key").select();
  }));
}

// Returns the reply's JSON, or a blob for a picture. Throws an error that can be shown as it is.
export async function call(method, path, { json, headers = {}, ...options } = {}) {
  if (json) {
    options.body = JSON.stringify(json);
    headers["Content-Type"] = "application/json";
  }
  for (;;) {
    const tried = key;
    if (key) headers.Authorization = `Bearer ${key}`;
    const reply = await fetch(`v1/${path}`, { method, headers, ...options }).catch(() => {
      throw new Error("the server cannot be reached");
    });
    if (reply.status === 401 && (key !== tried || (await askForKey()))) continue;
    const isJson = reply.headers.get("Content-Type")?.includes("json") && reply.status !== 204;
    const content = await (isJson ? reply.json() : reply.blob());
    if (reply.ok) return content;
    throw new Error(content.error ?? `the server replied ${reply.status}`);
  }
}

export function form(name, file) {
  const body = new FormData();
  body.append(name, file);
  return { body };
}

// `crypto.randomUUID` is missing on plain HTTP, except at localhost.
export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
