// The drawing of a workflow: a box for each step, which can be moved, and an arrow for each edge.
import { button, fill, h, svg } from "./dom.js";

// In pixels. style.css has the size of a box too.
const box = { width: 150, height: 58 };
const grid = { across: 190, down: 112, margin: 36 };
const keyMoves = { ArrowLeft: [-16, 0], ArrowRight: [16, 0], ArrowUp: [0, -16], ArrowDown: [0, 16] };

function arrowhead() {
  const shape = { id: "head", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" };
  return svg("marker", shape, svg("polygon", { points: "0,0 8,4 0,8" }));
}

// arrow joins the edges of the boxes at two places. A bent one goes around the steps between them.
function arrow(from, to, isBent) {
  const gap = 5;
  const dx = to.x - from.x;
  const dy = to.y - from.y;
  // The share of the line from centre to centre that lies within a box and its gap.
  const inset = Math.min((box.width / 2 + gap) / Math.abs(dx), (box.height / 2 + gap) / Math.abs(dy));
  if (!Number.isFinite(inset)) return null; // one box lies on the other
  const start = { x: from.x + box.width / 2 + dx * inset, y: from.y + box.height / 2 + dy * inset };
  const end = { x: to.x + box.width / 2 - dx * inset, y: to.y + box.height / 2 - dy * inset };
  const bend = isBent ? 110 / Math.hypot(dx, dy) : 0;
  const control = { x: (start.x + end.x) / 2 + dy * bend, y: (start.y + end.y) / 2 - dx * bend };
  const d = `M${start.x} ${start.y} Q${control.x} ${control.y} ${end.x} ${end.y}`;
  return svg("path", { d, "marker-end": "url(#head)" });
}

export class Canvas {
  element = h("div.canvas");
  arrows = svg("svg", { "aria-hidden": "true" });
  moved = new Map(); // the places of the steps that someone has moved

  constructor({ caption, onSelect }) {
    this.caption = caption;
    this.onSelect = onSelect;
  }

  forgetMoves() {
    this.moved.clear();
  }

  draw(graph, selected) {
    this.graph = graph;
    const boxes = graph.nodes.map((step) => this.stepBox(step, step === selected));
    fill(this.element, this.arrows, boxes);
    this.drawArrows();
  }

  // Steps wind down the canvas in rows that alternate in direction, until someone moves them.
  placeOf(step) {
    if (this.moved.has(step)) return this.moved.get(step);
    const room = this.element.clientWidth;
    const perRow = Math.max(Math.floor((room - 8) / grid.across), 1);
    const index = this.graph.nodes.indexOf(step);
    const row = Math.floor(index / perRow);
    const along = index % perRow;
    const column = row % 2 === 0 ? along : perRow - 1 - along;
    const rowWidth = (perRow - 1) * grid.across + box.width;
    return { x: (room - rowWidth) / 2 + column * grid.across, y: grid.margin + row * grid.down };
  }

  drawArrows() {
    const { nodes, edges } = this.graph;
    const arrows = edges.map(([from, to]) => {
      const skipsAStep = Math.abs(nodes.indexOf(to) - nodes.indexOf(from)) > 1;
      return arrow(this.placeOf(from), this.placeOf(to), skipsAStep);
    });
    fill(this.arrows, arrowhead(), arrows);
    const bottoms = nodes.map((step) => this.placeOf(step).y + box.height + grid.margin);
    this.element.style.height = `${Math.max(120, ...bottoms)}px`;
  }

  stepBox(step, isSelected) {
    const label = [h("strong", {}, step), h("small", {}, this.caption(step))];
    const element = button(label, () => this.onSelect(step), {
      id: `node-${step}`,
      class: `node ${step}`,
      "aria-label": `${step} step`,
      "aria-pressed": String(isSelected),
      onpointerdown: (event) => element.setPointerCapture(event.pointerId),
      onpointermove: (event) => {
        if (element.hasPointerCapture(event.pointerId)) this.move(element, step, event.movementX, event.movementY);
      },
      onkeydown: (event) => {
        if (!Object.hasOwn(keyMoves, event.key)) return;
        event.preventDefault();
        this.move(element, step, ...keyMoves[event.key]);
      },
    });
    this.position(element, step);
    return element;
  }

  position(element, step) {
    const { x, y } = this.placeOf(step);
    element.style.left = `${x}px`;
    element.style.top = `${y}px`;
  }

  move(element, step, dx, dy) {
    const { x, y } = this.placeOf(step);
    const rightmost = this.element.clientWidth - box.width;
    this.moved.set(step, { x: Math.min(Math.max(x + dx, 0), rightmost), y: Math.max(y + dy, 0) });
    this.position(element, step);
    this.drawArrows();
  }
}
