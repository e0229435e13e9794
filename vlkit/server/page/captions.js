// The captions view: a card for each photo.

import { call, form } from "./api.js";
import { byId, element, photo, takeFiles } from "./dom.js";

const DOUBTS = { uncertain: "The model is unsure of this one.", blank: "The picture is blank." };

function addCard(file) {
  const words = element("p", { className: "waiting" }, "Writing a caption…");
  const card = element("li", {}, photo(file), words, element("small", {}, file.name));
  const show = (className, ...content) => {
    words.className = className;
    words.replaceChildren(...content);
  };

  // A request a photo, so that each caption shows when it is ready. The server batches them.
  async function caption() {
    show("waiting", "Writing a caption…");
    try {
      const [result] = (await call("POST", "captions", form("images", file))).results;
      if (result.error) return show("error", `Cannot read it: ${result.error}.`);
      show("", result.caption);
      const doubt = DOUBTS[result.status];
      if (doubt) words.after(element("small", { className: "doubt" }, doubt));
    } catch (error) {
      const retry = element("button", { className: "link", onclick: caption }, "Try again");
      show("error", `No caption: ${error.message}. `, retry);
    }
  }

  caption();
  return card;
}

takeFiles(byId("captions-view"), byId("choose-photos"), byId("photos"), (files) =>
  byId("captions-list").prepend(...files.map(addCard)),
);
