// The tasks page: a board of the queue, and the dialog that adds a task. task.js shows one.
import { api, newest, poll } from "./api.js";
import {
  actions,
  badge,
  button,
  card,
  code,
  empty,
  field,
  fill,
  h,
  modal,
  note,
  problem,
  redraw,
  toast,
} from "./dom.js";
import { bound, oneAtATime } from "./form.js";
import { remembered } from "./state.js";
import { presentFailure, showTask, taskURL, tones } from "./task.js";

const blankTask = { title: "", description: "", tenantId: "", priority: "1" };

function newTaskFields(draft) {
  const priority = h("input", bound(draft, "priority", { type: "number", min: 0, max: 9999, required: true }));
  return [
    field("Title", h("input", bound(draft, "title", { required: true, autofocus: true }))),
    field("Description", h("textarea", bound(draft, "description", { rows: 5 })), "The agent is told both."),
    h(
      "div.fields",
      {},
      field("Tenant", h("input", bound(draft, "tenantId")), "Whose rows the agent gets. By default, this process's."),
      field("Priority", priority, "Lower runs first."),
    ),
  ];
}

// The draft is kept until it has been added.
function showAddForm(draft, reload) {
  const notice = h("div");
  async function add() {
    const filled = Object.entries(draft).filter(([, value]) => value !== "");
    try {
      const { issue } = await api("issues", { ...Object.fromEntries(filled), priority: Number(draft.priority) });
      Object.assign(draft, blankTask);
      dialog.close();
      toast(`Added ${issue.id}.`);
      reload();
    } catch (error) {
      fill(notice, problem(error));
    }
  }
  const submit = h("button.primary", { type: "submit" }, "Add");
  const close = button("Close", () => dialog.close());
  const form = h("form", { onsubmit: oneAtATime(add) }, newTaskFields(draft), notice, actions(submit, close));
  const dialog = modal("Add a task", form);
}

function tile(task) {
  const about = [task.identifier, `priority ${task.priority}`, task.capabilityCategory];
  const cause = presentFailure(task)?.replace(/^the \w+'s turn \d+ ended as \w+: /, "");
  return h(
    "a.task",
    { id: `task-${task.id}`, href: taskURL(task.id) },
    h("span.muted.small", {}, about.filter((part) => part !== "default").join(" · ")),
    h("strong", {}, task.title),
    cause && h("span.small.summary", {}, cause),
  );
}

function columnPager({ state, page, pages }, turnTo) {
  const turn = (sign, name, to) => {
    const attributes = { "aria-label": `${name} page of ${state}`, disabled: to < 0 || to >= pages };
    return button(sign, () => turnTo(state, to), attributes);
  };
  const place = h("span.muted.small", {}, `${page + 1} of ${pages}`);
  return h("div.actions.spread", {}, turn("‹", "Previous", page - 1), place, turn("›", "Next", page + 1));
}

function boardColumn(column, turnTo) {
  const { state, count, pages, issues } = column;
  return card(
    [state, " ", badge(tones[state], count.toLocaleString("en"))],
    pages > 1 && columnPager(column, turnTo),
    issues.map(tile),
    count === 0 && h("p.muted.small", {}, "None."),
  );
}

function noTasks() {
  const text =
    "A task is a piece of work for an agent, such as “waive the late fee on INV-3001”. " +
    "`countersign tasks run` gives each one to an agent, which has only your tools. " +
    "What it proposes waits in Review, and the task ends once that is settled.";
  return card("", empty("No tasks yet", text));
}

class Board {
  state = remembered("tasks", { search: "", pages: {}, draft: { ...blankTask } });
  shown; // the server's latest answer
  newest = newest();
  content = h("div.stack");

  constructor(element) {
    const add = button("Add a task", () => showAddForm(this.state.draft, () => this.load()), { class: "primary" });
    const after = () => {
      this.state.pages = {};
      this.load();
    };
    const attributes = { type: "search", placeholder: "Search tasks", "aria-label": "Search tasks", after };
    const search = h("input", bound(this.state, "search", attributes));
    fill(element, h("div.actions.toolbar", {}, h("h1", {}, "Tasks"), search, add), this.content);
  }

  async load() {
    const { search, pages } = this.state;
    const show = (shown) => {
      this.shown = { ...shown, search };
      this.draw();
    };
    const fail = (error) => (error.code === "STORE_NOT_FOUND" ? show({ columns: [] }) : this.draw(error));
    await this.newest(api(`board?${new URLSearchParams({ ...pages, search })}`), show, fail);
  }

  // After an error the board stays as it last was.
  draw(error) {
    redraw(this.content, error && problem(error), this.shown && this.columns(this.shown));
  }

  columns({ columns, scheduled, search }) {
    if (columns.every(({ count }) => count === 0)) {
      return search ? card("", empty("Nothing matches", "Change the search above.")) : noTasks();
    }
    const turnTo = (state, page) => {
      this.state.pages[state] = page;
      this.load();
    };
    const cards = columns.map((column) => boardColumn(column, turnTo));
    const idle = !scheduled && note("This process runs no agents. ", code("countersign tasks run"), " does.");
    return [idle, h("div.board", {}, cards)];
  }
}

export async function tasks(element, signal, firstID) {
  const board = new Board(element);
  const follow = (id) => id && !signal.aborted && showTask(id, () => board.load());
  await board.load();
  poll(signal, () => board.load());
  follow(firstID);
  return follow;
}
