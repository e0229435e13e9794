// Switching between the two views.

import "./captions.js";
import { showCatalogue } from "./chat.js";
import { byId } from "./dom.js";

function showView() {
  const current = location.hash === "#chat" ? "#chat" : "#captions";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === current ? "page" : null;
    byId(`${link.hash.slice(1)}-view`).hidden = link.hash !== current;
  }
}

addEventListener("hashchange", showView);
// A photo that is dropped beside its target would take the place of the page.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.preventDefault());
showView();
showCatalogue();
