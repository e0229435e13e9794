// Elements are built from strings as text, and never from markup, so users' text stays text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// `content` is a blob, or a promise of one. The server reads formats that a browser cannot show.
export function photo(content) {
  const image = element("img", { className: "photo", alt: "", draggable: false });
  const giveUp = () => image.replaceWith(element("span", { className: "photo" }, "No preview"));
  Promise.resolve(content)
    .then((blob) => {
      image.src = URL.createObjectURL(blob);
      return image.decode().finally(() => URL.revokeObjectURL(image.src));
    })
    .catch(giveUp);
  return image;
}

// Files can be chosen with the button, or dropped anywhere on the view.
export function takeFiles(view, button, input, take) {
  const hover = (isOver) => (event) => {
    event.preventDefault();
    view.classList.toggle("dragging", isOver);
  };
  button.onclick = () => input.click();
  input.onchange = () => {
    take([...input.files]);
    input.value = "";
  };
  view.ondragover = hover(true);
  view.ondragleave = hover(false);
  view.ondrop = (event) => {
    hover(false)(event);
    take([...event.dataTransfer.files]);
  };
}
