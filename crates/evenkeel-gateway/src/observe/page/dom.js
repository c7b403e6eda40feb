// The only ways in which the page makes elements. Strings become text nodes, never markup.

export const byId = (id) => document.getElementById(id);

/** `html("p.quiet", "text", child)`. A child that is false, null or "" is left out. */
export function html(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.filter(Boolean));
  return node;
}

export function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
  node.append(...children);
  return node;
}

export function hasSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

/**
 * Makes `parent` hold the like of `children`. It changes only what differs, since a node that is replaced loses its
 * selection. Selected text is left as it is, and the result is false if any is now out of date.
 */
export function fill(parent, ...children) {
  const fresh = html("div", ...children).childNodes;
  const pairs = Array.from({ length: Math.max(fresh.length, parent.childNodes.length) }, (_, index) => [
    parent.childNodes[index],
    fresh[index],
  ]);
  return pairs.map(([old, next]) => update(parent, old, next)).every(Boolean);
}

function update(parent, old, next) {
  if (old?.isEqualNode(next ?? null)) return true;
  if (old instanceof HTMLElement && old.nodeName === next?.nodeName) {
    old.className = next.className;
    old.style.cssText = next.style.cssText;
    return fill(old, ...next.childNodes);
  }
  if (old?.textContent && hasSelection(old)) return false;
  if (!old) parent.append(next);
  else if (next) old.replaceWith(next);
  else old.remove();
  return true;
}
