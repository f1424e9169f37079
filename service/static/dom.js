// Strings become text nodes, so that nothing a user wrote is ever parsed as HTML.
export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat(2).filter((child) => child || child === 0));
  return node;
}

export const $ = (id) => document.getElementById(id);
export const button = (text, onclick, className = "") => el("button", { type: "button", onclick, className }, text);
export const heading = (title, lead) => [el("h1", { tabIndex: -1 }, title), el("p", { className: "lead" }, lead)];
export const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? el("code", {}, part) : part));
export const notice = (text, kind = "") => el("p", { className: `notice ${kind}` }, prose(text));
export const tag = (text, kind = "") => el("span", { className: `tag ${kind}` }, text);
export const scrolling = (content, kind = "") => el("div", { className: `scroll ${kind}`, tabIndex: 0 }, content);

export function say(node, text) {
  node.replaceChildren(...prose(text));
  node.hidden = !text;
}

export function facts(entries) {
  const pairs = Object.entries(entries).filter(([, value]) => value);
  return el("dl", {}, pairs.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

export const line = (cells) => el("tr", {}, cells.map((cell) => (cell?.tagName === "TD" ? cell : el("td", {}, cell))));

export function table(headings, lines) {
  const head = el("tr", {}, headings.map((title) => el("th", { scope: "col" }, title)));
  return el("table", {}, el("thead", {}, head), el("tbody", {}, lines));
}
