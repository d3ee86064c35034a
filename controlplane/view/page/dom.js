// Making elements. Names and logs come from users, so they only ever become text nodes and attribute values.

export const byId = (id) => document.getElementById(id);

export function fill(element, attributes, ...children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style")
      for (const property of Object.entries(value)) element.style.setProperty(...property);
    else if (name === "onclick") element.onclick = value;
    else if (value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const html = (tag, ...rest) => fill(document.createElement(tag), ...rest);
export const svg = (tag, ...rest) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), ...rest);
export const classes = (...names) => names.filter(Boolean).join(" ");

// A name that is too long loses its middle, since names often differ only at the end.
export function nameOf(name) {
  const cut = name.length > 16 ? name.length - 6 : name.search(/\d*$/);
  return html(
    "b",
    { class: "name" },
    html("span", { class: cut < name.length ? "stem" : "whole" }, name.slice(0, cut)),
    name.slice(cut),
  );
}

// Makes `parent` show these children, but leaves alone what already looks so.
// That keeps the scroll position, the focus, what is unfolded, selected text and running animations.
// Handlers are kept with their element, so one that has a handler must say in an attribute what it is for.
export function show(parent, ...children) {
  const wanted = children
    .flat(Infinity)
    .filter(Boolean)
    .map((child) => (child instanceof Node ? child : new Text(child)));
  const present = [...parent.childNodes];
  wanted.forEach((child, i) => {
    const old = present[i];
    if (old?.open && child instanceof HTMLDetailsElement) child.open = true;
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.nodeType === Node.ELEMENT_NODE && old.cloneNode().isEqualNode(child.cloneNode()))
      show(old, [...child.childNodes]);
    else {
      const focused = old === document.activeElement;
      old.replaceWith(child);
      if (focused) child.focus({ preventScroll: true });
    }
  });
  for (const old of present.slice(wanted.length)) old.remove();
}
