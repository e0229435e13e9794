// The chat view: one conversation on the server, kept in step with the screen.

import { call, form, newKey } from "./api.js";
import { byId, takeFiles } from "./dom.js";
import * as screen from "./screen.js";
import * as transcript from "./transcript.js";

const PAGE = 9; // catalogue pictures at a time

let chat = null; // its path, once it has been started
let lastShown = ""; // the screen as the server knows it
let correcting = null; // while the user chooses the right picture
let onPage = [];
let nextOffset = 0;
const uploads = new Set();

// One step at a time, so that the server gets them in the order that the user made them.
let steps = Promise.resolve();
const inOrder = (step) => (steps = steps.then(step));

async function chatPath() {
  return (chat ??= `conversations/${(await call("POST", "conversations")).id}`);
}

const imagePath = async (name) => `${await chatPath()}/images/${encodeURIComponent(name)}`;

function showHint() {
  let hint = "Click pictures to say that your next message is about them.";
  if (screen.isEmpty()) hint = "No pictures yet. Add some, or drop them here.";
  if (correcting) hint = `Click the picture that “${correcting.mention.mention}” meant. Esc cancels.`;
  byId("hint").textContent = hint;
  byId("hint").className = "";
  byId("chat-view").classList.toggle("correcting", Boolean(correcting));
}

// A step on the pictures, which shows that it is under way, and why it failed.
function change(waiting, failure, step) {
  byId("picture-error").textContent = "";
  inOrder(async () => {
    Object.assign(byId("hint"), { textContent: waiting, className: "waiting" });
    try {
      await step();
    } catch (error) {
      byId("picture-error").append(`${failure}: ${error.message}. `);
    }
    showHint();
  });
}

export function showCatalogue() {
  change("Loading pictures…", "Cannot load the catalogue", async () => {
    const { total, images } = await call("GET", `catalogue?offset=${nextOffset}&limit=${PAGE}`);
    onPage.forEach(screen.remove);
    onPage = [];
    for (const { name, fields } of images.filter(({ name }) => !screen.has(name))) {
      const title = [name, ...Object.values(fields)].join(" · ");
      screen.add(name, call("GET", `catalogue/${encodeURIComponent(name)}`), { onClick, title });
      onPage.push(name);
    }
    nextOffset = nextOffset + PAGE < total ? nextOffset + PAGE : 0;
    byId("more").hidden = total <= PAGE;
  });
}

function upload(file) {
  change(`Adding ${file.name}…`, `Cannot add ${file.name}`, async () => {
    const stem = file.name.replace(/\.[^.]*$/, "").replace(/^\.+/, "") || "picture";
    let name = stem;
    for (let number = 2; screen.has(name); number++) name = `${stem} ${number}`;
    await call("PUT", await imagePath(name), form("image", file));
    uploads.add(name);
    screen.add(name, file, { onClick, onRemove });
  });
}

function onRemove(name) {
  change(`Removing ${name}…`, `Cannot remove ${name}`, async () => {
    if (!uploads.has(name)) return; // a double click
    await call("DELETE", await imagePath(name));
    uploads.delete(name);
    screen.remove(name);
    byId("choose-pictures").focus();
  });
}

function onClick(image) {
  if (!correcting) return screen.toggle(image);
  const { mention, update } = correcting;
  stopCorrecting();
  change("Correcting…", "Cannot correct it", async () => {
    const json = { turn: mention.turn, start: mention.start, image };
    const { mentions } = await call("POST", `${chat}/corrections`, { json });
    update(mentions[0]);
    screen.lightUp(mentions);
  });
}

function startCorrecting(mention, update) {
  if (correcting?.mention === mention) return stopCorrecting(); // a phone has no Esc
  correcting = { mention, update, button: document.activeElement };
  showHint();
  screen.focus();
}

function stopCorrecting() {
  correcting?.button.focus();
  correcting = null;
  showHint();
}

function send(text) {
  const entry = new transcript.Entry(text);
  const [shown, about] = [screen.rows(), screen.takePicked()];
  // A retry repeats both, so a turn whose reply was lost is not added twice.
  const headers = { "Idempotency-Key": newKey() };
  let json;

  async function attempt() {
    json ??= {
      speaker: "user",
      text,
      ...(JSON.stringify(shown) !== lastShown && shown.length && { shown }),
      ...(about.length && { about }),
    };
    try {
      const { mentions } = await call("POST", `${await chatPath()}/turns`, { json, headers });
      if (json.shown) lastShown = JSON.stringify(shown);
      screen.lightUp(mentions);
      entry.answer(mentions, startCorrecting);
    } catch (error) {
      entry.fail(error, () => {
        entry.wait();
        byId("message").focus();
        inOrder(attempt);
      });
    }
  }

  inOrder(attempt);
}

function forget() {
  if (chat) call("DELETE", chat, { keepalive: true }).catch(() => {});
  [chat, lastShown, correcting] = [null, "", null];
  uploads.forEach(screen.remove);
  uploads.clear();
  screen.lightUp([]);
  transcript.clear();
  showHint();
}

takeFiles(byId("chat-view"), byId("choose-pictures"), byId("uploads"), (files) =>
  files.forEach(upload),
);
byId("more").onclick = showCatalogue;
byId("restart").onclick = () => inOrder(forget);
byId("composer").onsubmit = (event) => {
  event.preventDefault();
  const text = byId("message").value.trim();
  byId("message").value = "";
  if (text) send(text);
};
addEventListener("keydown", (event) => event.key === "Escape" && correcting && stopCorrecting());
// Nobody could come back to the chat, so the server should not keep it.
addEventListener("pagehide", forget);
