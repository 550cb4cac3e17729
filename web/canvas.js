// A workflow's graph, and its drawing: a box for each step, which can be moved, and an arrow for each edge.
import { button, fill, h, redraw, svg } from "./dom.js";

export const joins = (from, to) => (edge) => edge[0] === from && edge[1] === to;

// chain is one line through the steps.
export const chain = (nodes) => ({ nodes, edges: nodes.slice(1).map((step, i) => [nodes[i], step]) });

export function toggleEdge(graph, from, to) {
  const others = graph.edges.filter((edge) => !joins(from, to)(edge));
  graph.edges = others.length < graph.edges.length ? others : [...others, [from, to]];
}

// A new step goes between its neighbours. A removed one leaves them joined, for the server to judge.
export function toggleStep(graph, step, allSteps) {
  const order = allSteps.filter((other) => other === step || graph.nodes.includes(other));
  const before = order[order.indexOf(step) - 1];
  const after = order[order.indexOf(step) + 1];
  const isRemoved = graph.nodes.includes(step);
  const kept = graph.edges.filter((edge) => !edge.includes(step) && !joins(before, after)(edge));
  const around = [before, !isRemoved && step, after].filter(Boolean);
  graph.edges = [...kept, ...chain(around).edges];
  graph.nodes = isRemoved ? order.filter((other) => other !== step) : order;
}

// In pixels. workflow.css has the size of a box too.
const box = { width: 136, height: 48 };
const grid = { across: 164, down: 72, margin: 14 };
const keyMoves = { ArrowLeft: [-16, 0], ArrowRight: [16, 0], ArrowUp: [0, -16], ArrowDown: [0, 16] };

function arrowhead() {
  const shape = { id: "head", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" };
  return svg("marker", shape, svg("polygon", { points: "0,0 8,4 0,8" }));
}

// arrow joins the edges of the boxes at two places. A bent one goes around the steps between them.
function arrow(from, to, isBent) {
  const gap = 3;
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
  arrows = svg("svg", { "aria-hidden": "true" });
  boxes = h("div");
  element = h("div.canvas", {}, this.arrows, this.boxes);
  moved = new Map(); // the places of the steps that someone has moved

  constructor({ caption, onSelect }) {
    this.caption = caption;
    this.onSelect = onSelect;
  }

  forgetMoves() {
    this.moved.clear();
  }

  // refused lists the steps that have a field to correct.
  draw(graph, selected, refused) {
    this.graph = graph;
    const boxes = graph.nodes.map((step) => this.stepBox(step, step === selected, refused.includes(step)));
    redraw(this.boxes, boxes);
    graph.nodes.forEach((step, i) => this.position(this.boxes.children[i], step));
    this.drawArrows();
  }

  // Steps wind down the canvas in rows that alternate in direction, until someone moves them.
  placeOf(step) {
    if (this.moved.has(step)) return this.moved.get(step);
    const room = this.element.clientWidth;
    const perRow = Math.max(Math.floor((room + 12) / grid.across), 1);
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

  stepBox(step, isSelected, isRefused) {
    const label = [h("strong", {}, step), h("small", {}, isRefused ? "needs a correction" : this.caption(step))];
    return button(label, () => this.onSelect(step), {
      id: `node-${step}`,
      class: `node ${step}${isRefused ? " refused" : ""}`,
      "aria-label": `${step} step`,
      "aria-pressed": String(isSelected),
      onpointerdown: (event) => event.currentTarget.setPointerCapture(event.pointerId),
      onpointermove: ({ currentTarget: element, pointerId, movementX, movementY }) => {
        if (element.hasPointerCapture(pointerId)) this.move(element, step, movementX, movementY);
      },
      onkeydown: (event) => {
        if (!Object.hasOwn(keyMoves, event.key)) return;
        event.preventDefault();
        this.move(event.currentTarget, step, ...keyMoves[event.key]);
      },
    });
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
