// The chat's messages, each with its answers.

import { byId, element } from "./dom.js";

const log = byId("log");

export const clear = () => log.replaceChildren();

export class Entry {
  constructor(text) {
    this.text = text;
    this.said = element("p", { className: "said" }, text);
    this.below = element("div", {});
    log.append(element("div", { className: "turn" }, this.said, this.below));
    this.wait();
  }

  wait() {
    this.#show(line("waiting", "Thinking…"));
  }

  fail(error, retry) {
    this.#show(line("error", `Not sent: ${error.message}.`, link("Try again", retry)));
  }

  // `onCorrect` gets a mention, and a function that shows its new answer.
  answer(mentions, onCorrect) {
    this.said.replaceChildren(...marked(this.text, mentions));
    const lines = mentions.map((mention) => {
      const words = element("span", {}, verdict(mention));
      const own = line(mention.status === "resolved" ? "" : "doubt", words);
      const update = (corrected) => {
        words.textContent = `${verdict(corrected)} (corrected)`;
        own.classList.remove("doubt");
      };
      const button = link("Change", () => onCorrect(mention, update));
      button.ariaLabel = `Change the answer for “${mention.mention}”`;
      own.append(button);
      return own;
    });
    this.#show(...(lines.length ? lines : [line("", element("small", {}, "No picture named."))]));
  }

  #show(...lines) {
    this.below.replaceChildren(...lines);
    this.below.scrollIntoView({ block: "nearest" });
  }
}

const line = (kind, ...content) => element("p", { className: `answer ${kind}` }, ...content);
const link = (label, onclick) => element("button", { className: "link", onclick }, label);

function verdict({ mention, status, referents }) {
  const names = referents.join(", ");
  const words = { resolved: names, ambiguous: `maybe ${names}`, no_match: "none of these" };
  return `“${mention}” → ${words[status]}`;
}

function* marked(text, mentions) {
  const characters = [...text]; // offsets count code points
  let at = 0;
  for (const { start, end } of mentions) {
    if (start < at) continue; // it lies in another
    yield characters.slice(at, start).join("");
    yield element("mark", {}, characters.slice(start, (at = end)).join(""));
  }
  yield characters.slice(at).join("");
}
