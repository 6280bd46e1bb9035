// Zoom, search and resizing for the flame graph. Names are read and written only as text.
(() => {
  "use strict";
  const byId = (id) => document.getElementById(id);
  const [character, padding, denominator] = ["character", "padding", "denominator"].map((key) =>
    Number(byId("boxes").dataset[key]),
  );
  const boxes = [...byId("boxes").children].map((element) => {
    const [title, rect, label] = element.children;
    const [depth, start, nanos] = ["depth", "start", "nanos"].map((key) => Number(element.dataset[key]));
    const lines = title.textContent.split("\n");
    return { element, rect, label, lines, depth, start, end: start + nanos };
  });
  const bottom = boxes[0];
  const left = Number(bottom.rect.getAttribute("x"));
  const svg = byId("boxes").ownerSVGElement;
  const height = svg.viewBox.baseVal.height;
  // In a narrower window the picture is scaled down, so that the heading still fits.
  const narrowest = 900;
  let span;
  let focused = bottom;

  function fit(name, width) {
    const room = Math.floor((width - 2 * padding) / character);
    const cells = (text) => [...text].reduce((sum, c) => sum + (c.codePointAt(0) >= 0x2e80 ? 2 : 1), 0);
    if (cells(name) <= room) return name;
    let own = name;
    for (const match of name.replace(/(::\{\{closure\}\})+$/, "").matchAll(/::/g)) {
      own = name.slice(match.index + 2);
      if (cells(own) < room) return "…" + own;
    }
    if (cells(own) <= room) return own;
    let kept = "";
    for (const c of own) {
      if (cells(kept + c) >= room) break;
      kept += c;
    }
    return room < 3 ? "" : kept + "…";
  }

  function zoom(focus) {
    focused = focus;
    const scale = span / Math.max(focus.end - focus.start, 1);
    for (const box of boxes) {
      const caller = box.depth < focus.depth && box.start <= focus.start && box.end >= focus.end;
      const inside = box.depth >= focus.depth && box.start >= focus.start && box.end <= focus.end;
      box.element.classList.toggle("caller", caller);
      box.element.classList.toggle("hidden", !caller && !inside);
      if (!caller && !inside) continue;
      const x = caller ? left : left + (box.start - focus.start) * scale;
      const width = caller || box === focus ? span : (box.end - box.start) * scale;
      box.rect.setAttribute("x", x);
      box.rect.setAttribute("width", width);
      box.label.setAttribute("x", x + padding);
      box.label.textContent = fit(box.lines[0], width);
    }
    byId("reset").classList.toggle("hidden", focus === bottom);
  }

  function resize() {
    const available = svg.getBoundingClientRect().width || narrowest;
    const width = Math.max(available, narrowest);
    span = width - 2 * left;
    svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    svg.style.height = `${(height * available) / width}px`;
    const controls = width - left - Number(byId("controls").getAttribute("width"));
    for (const id of ["controls", "matched"]) byId(id).setAttribute("x", controls);
    zoom(focused);
  }

  // Looks in names and locations. A match above another match adds no time.
  function search() {
    const wanted = byId("search").value.toLowerCase();
    const matches = boxes.filter((box) => {
      const texts = [box.lines[0], box.lines[2] ?? ""];
      const found = wanted !== "" && box !== bottom && texts.some((text) => text.toLowerCase().includes(wanted));
      return box.element.classList.toggle("match", found);
    });
    let nanos = 0;
    let reached = 0;
    for (const box of matches.sort((a, b) => a.start - b.start)) {
      nanos += Math.max(0, box.end - Math.max(box.start, reached));
      reached = Math.max(reached, box.end);
    }
    const share = (Math.floor((nanos * 1000) / Math.max(denominator, 1)) / 10).toFixed(1);
    const count = `${matches.length} ${matches.length === 1 ? "match" : "matches"}`;
    byId("matched").textContent = wanted === "" ? "" : `${count}, ${share}%`;
  }

  for (const box of boxes) {
    box.element.addEventListener("click", () => zoom(box));
    box.element.addEventListener("mouseenter", () => (byId("status").textContent = box.lines.join(" · ")));
    box.element.addEventListener("mouseleave", () => (byId("status").textContent = ""));
  }
  byId("reset").addEventListener("click", () => zoom(bottom));
  byId("search").addEventListener("input", search);
  byId("controls").classList.remove("hidden");
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") {
      byId("search").value = "";
      search();
      zoom(bottom);
    } else if (event.key === "/" && event.target !== byId("search")) {
      event.preventDefault();
      byId("search").focus();
    }
  });
  window.addEventListener("resize", resize);
  // The first layout changes the height, which may add or remove a scroll bar.
  resize();
  resize();
  // A tall graph opens at its base.
  bottom.element.scrollIntoView({ block: "nearest" });
})();
