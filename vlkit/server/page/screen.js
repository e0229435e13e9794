// The grid of pictures that a chat is about.

import { byId, element, photo } from "./dom.js";

const grid = byId("pictures");
const tiles = new Map(); // by name

export const has = (name) => tiles.has(name);
export const isEmpty = () => tiles.size === 0;
export const focus = () => grid.querySelector("button")?.focus();

export function add(name, content, { onClick, onRemove, title = name }) {
  const badge = element("span", { className: "badge", hidden: true });
  const label = element("small", {}, title);
  const button = element("button", { className: "picture", title }, photo(content), label, badge);
  const item = element("li", {}, button);
  button.ariaPressed = "false";
  button.onclick = () => onClick(name);
  if (onRemove) {
    const properties = { className: "remove", ariaLabel: `Remove ${name}` };
    item.append(element("button", { ...properties, onclick: () => onRemove(name) }, "×"));
  }
  tiles.set(name, { item, button, badge });
  grid.append(item);
}

export function remove(name) {
  tiles.get(name)?.item.remove();
  tiles.delete(name);
}

// As they lie now, so that "top right" means to the server what it means to the user.
export function rows() {
  const byTop = Map.groupBy(tiles.keys(), (name) => tiles.get(name).item.offsetTop);
  return [...byTop.values()];
}

export function toggle(name) {
  const { button } = tiles.get(name);
  button.ariaPressed = String(button.ariaPressed !== "true");
}

// The pictures that were clicked, which are then let go.
export function takePicked() {
  const picked = [...tiles.keys()].filter((name) => tiles.get(name).button.ariaPressed === "true");
  picked.forEach(toggle);
  return picked;
}

export function lightUp(mentions) {
  for (const [name, { item, button, badge }] of tiles) {
    const own = mentions.filter((mention) => mention.referents.includes(name));
    const isSure = own.some((mention) => mention.status === "resolved");
    button.classList.toggle("meant", isSure);
    button.classList.toggle("guessed", own.length > 0 && !isSure);
    badge.hidden = own.length === 0;
    badge.textContent = isSure ? "Meant" : "Maybe";
    if (own.length) item.scrollIntoView({ block: "nearest" });
  }
}
