
// Pans and zooms the flow map, and highlights one flow. Without it, the map scrolls and its cards are links.
{
  const MIN_ZOOM = 0.27, MAX_ZOOM = 2.5, ZOOM_STEP = 1.25, DRAG_PIXELS = 4, LETTER_PIXELS = 6.9;
  const KEYS = { ArrowLeft: "left", ArrowRight: "right", ArrowUp: "up", ArrowDown: "down", "+": "in", "=": "in", "-": "out", 0: "reset" };

  // A refresh replaces the elements, so whatever the operator has set is kept here.
  const view = { zoom: 1, left: 0, top: 0, chosen: null };
  let bar, frame, svg, size, nodes, lines, hint;
  let drag = null, wasDragged = false, pinch = null;

  function attach() {
    const isFirst = !bar;
    // The controls do not depend on the data. Keeping them spares a screen reader their repetition.
    if (!isFirst) document.querySelector(".map-bar").replaceWith(bar);
    [bar, frame, svg] = [".map-bar", ".map-frame", ".map"].map((selector) => document.querySelector(selector));
    size = svg.viewBox.baseVal;
    nodes = new Map([...svg.querySelectorAll(".node")].map((node) => [node.dataset.id, node]));
    lines = [...svg.querySelectorAll(".line")];
    hint ??= bar.querySelector("span").textContent;
    frame.style.setProperty("--height", `${size.height + 20}px`); // with room for a scrollbar
    frame.onscroll = ({ target }) => target === frame && rememberPosition();
    frame.onpointerdown = startDrag;
    frame.ondragstart = () => false;
    frame.onclick = onClick;
    frame.onkeydown = bar.onkeydown = onKey;
    bar.onclick = ({ target }) => actions[target.closest("[data-map]")?.dataset.map]?.();
    frame.addEventListener("wheel", onWheel, { passive: false });
    for (const type of ["touchstart", "touchmove", "touchend", "touchcancel"]) frame.addEventListener(type, onTouch, { passive: false });
    scale();
    frame.scrollTo(view.left, view.top);
    if (isFirst) showStart();
    choose(view.chosen);
    updateButtons();
  }

  function showStart() {
    const { left, right } = svg.querySelector(".node")?.getBoundingClientRect() ?? {};
    if (right > frame.getBoundingClientRect().right) pan((left + right) / 2 - visibleCentre()[0], 0);
  }

  function rememberPosition() {
    [view.left, view.top] = [frame.scrollLeft, frame.scrollTop];
    updateButtons();
  }

  function updateButtons() {
    const room = {
      left: frame.scrollLeft > 1,
      up: frame.scrollTop > 1,
      right: frame.scrollLeft + frame.clientWidth < frame.scrollWidth - 1,
      down: frame.scrollTop + frame.clientHeight < frame.scrollHeight - 1,
      out: view.zoom > MIN_ZOOM,
      in: view.zoom < MAX_ZOOM,
    };
    for (const [action, hasRoom] of Object.entries(room)) bar.querySelector(`[data-map=${action}]`).setAttribute("aria-disabled", !hasRoom);
  }

  function pan(across, down) {
    frame.scrollBy(across, down);
    rememberPosition();
  }

  function scale() {
    const isFar = view.zoom < 0.97;
    Object.assign(svg.style, { width: `${size.width * view.zoom}px`, height: `${size.height * view.zoom}px` });
    svg.style.setProperty("--zoom", view.zoom);
    svg.classList.toggle("far", isFar);
    for (const label of svg.querySelectorAll(".short")) label.remove();
    if (isFar) nodes.forEach(addShortLabel);
  }

  function addShortLabel(node) {
    const clip = node.querySelector("svg"), name = node.dataset.name;
    const room = Math.floor((clip.width.baseVal.value * view.zoom - 4) / LETTER_PIXELS);
    const label = document.createElementNS(svg.namespaceURI, "text");
    for (const pair of Object.entries({ class: "short", x: 4 / view.zoom, y: "50%" })) label.setAttribute(...pair);
    // Channel names differ most at the end.
    const shortened = node.matches(".pill") ? `…${name.slice(1 - room)}` : `${name.slice(0, room - 1)}…`;
    label.textContent = name.length > room ? shortened : name;
    clip.append(label);
  }

  // Keeps the point of the map that is at (x, y) in the window where it is.
  function zoomTo(zoom, [x, y] = visibleCentre()) {
    const before = svg.getBoundingClientRect();
    view.zoom = Math.min(Math.max(zoom, MIN_ZOOM), MAX_ZOOM);
    scale();
    const drift = () => {
      const after = svg.getBoundingClientRect(), ratio = after.width / before.width;
      return [after.left + (x - before.left) * ratio - x, after.top + (y - before.top) * ratio - y];
    };
    pan(...drift());
    // A map that has shrunk must not slide out of the window.
    scrollBy(0, Math.max(Math.min(drift()[1], 0), Math.min(frame.getBoundingClientRect().top - bar.offsetHeight, 0)));
  }

  function visibleCentre() {
    const { left, right, top, bottom } = frame.getBoundingClientRect();
    return [(left + right) / 2, (Math.max(top, 0) + Math.min(bottom, innerHeight)) / 2];
  }

  const step = () => Math.min(frame.clientWidth, frame.clientHeight, 600) / 2;
  const actions = {
    left: () => pan(-step(), 0),
    right: () => pan(step(), 0),
    up: () => pan(0, -step()),
    down: () => pan(0, step()),
    in: () => zoomTo(view.zoom * ZOOM_STEP),
    out: () => zoomTo(view.zoom / ZOOM_STEP),
    reset: () => zoomTo(1),
    fit() {
      zoomTo(Math.min(frame.clientWidth / size.width, (0.8 * innerHeight) / size.height, 1));
      bar.parentElement.scrollIntoView({ block: "nearest" });
    },
  };

  // The lines that can be reached from a box, following them from their `tail` to their `head`.
  function follow(id, tail, head) {
    const leaving = Map.groupBy(lines, (line) => line.dataset[tail]);
    const reached = new Set([id]), found = [];
    for (const each of reached) {
      for (const line of leaving.get(each) ?? []) {
        found.push(line);
        reached.add(line.dataset[head]);
      }
    }
    return found;
  }

  function choose(id) {
    const node = nodes.get(id);
    view.chosen = node ? id : null;
    const flow = node ? [...follow(id, "from", "to"), ...follow(id, "to", "from")] : [];
    const lit = new Set([node, ...flow.flatMap((line) => [line, nodes.get(line.dataset.from), nodes.get(line.dataset.to)])]);
    for (const each of [...lines, ...nodes.values()]) {
      each.classList.toggle("lit", lit.has(each));
      each.classList.toggle("faded", Boolean(node) && !lit.has(each));
      each.removeAttribute("aria-current");
    }
    const [text, link] = bar.querySelector(".map-choice").children;
    const write = (element, words) => element.textContent === words || (element.textContent = words);
    write(text, node?.dataset.name ?? hint);
    link.hidden = !node;
    if (!node) return;
    node.setAttribute("aria-current", "true");
    link.href = node.getAttribute("href");
    write(link, node.matches(".pill") ? "Open its messages" : "Open the subscription");
  }

  function onClick(event) {
    const node = event.target.closest(".node");
    // Enter also makes a click, whose `detail` is 0.
    if (wasDragged && event.detail) return event.preventDefault();
    if (node && (node.dataset.id === view.chosen || event.ctrlKey || event.metaKey || event.shiftKey)) return;
    event.preventDefault();
    choose(node?.dataset.id);
  }

  function onKey(event) {
    if (event.key === "Escape") choose(null);
    const action = KEYS[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    // At the map's edge, an arrow key scrolls the page as usual.
    if (bar.querySelector(`[data-map=${action}][aria-disabled=true]`)) return;
    event.preventDefault();
    actions[action]();
  }

  function onWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return; // A trackpad's pinch arrives with Ctrl.
    event.preventDefault();
    zoomTo(view.zoom * Math.exp(-Math.min(Math.max(event.deltaY, -25), 25) / 120), [event.clientX, event.clientY]);
  }

  function onTouch(event) {
    const before = pinch, [one, other] = event.touches;
    pinch = other && {
      x: (one.clientX + other.clientX) / 2,
      y: (one.clientY + other.clientY) / 2,
      span: Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY) || 1,
    };
    if (!pinch || !event.cancelable) return;
    event.preventDefault();
    if (!before || event.type !== "touchmove") return;
    pan(before.x - pinch.x, before.y - pinch.y);
    zoomTo((view.zoom * pinch.span) / before.span, [pinch.x, pinch.y]);
  }

  function startDrag(event) {
    wasDragged = false;
    const isOnScrollbar = event.target === frame && event.offsetY >= frame.clientHeight;
    if (event.pointerType === "mouse" && event.button === 0 && !isOnScrollbar) drag = event;
  }

  addEventListener("pointermove", (event) => {
    if (!event.buttons) drag = null;
    if (!drag) return;
    const [across, down] = ["clientX", "clientY"].map((axis) => Math.round(drag[axis]) - Math.round(event[axis]));
    const top = frame.scrollTop;
    if (!wasDragged && Math.hypot(across, down) < DRAG_PIXELS) return;
    [drag, wasDragged] = [event, true];
    pan(across, down);
    scrollBy(0, down - (frame.scrollTop - top)); // The page moves by what the frame could not.
  });
  addEventListener("pointerup", () => (drag = null));
  addEventListener("resize", () => bar && updateButtons());

  // console.js finds the focus again by an element's text, and the frame's text changes with every rate.
  let focused = null;
  for (const type of ["focusin", "pointerup"]) addEventListener(type, () => (focused = document.activeElement));
  addEventListener("swapped", ({ target }) => {
    if (!target.querySelector(".map")) return;
    const hadFocus = focused === frame;
    attach();
    if (hadFocus) frame.focus({ preventScroll: true });
  });

  if (document.querySelector(".map")) attach();
}
