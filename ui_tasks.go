//go:build !minimal

package main

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// This file is the task queue's HTTP API, which the tasks page uses too.

// taskRoute is one route of the task queue. The OpenAPI description is made from the same table.
type taskRoute struct {
	pattern string
	answer  func(*uiRequest, queue) (any, error)
	filters []string
	summary string
}

func taskRoutes() []taskRoute {
	ofTasks := []string{"state", "capabilityCategory", "after"}
	ofEvents := []string{"issueId", "kind", "since"}
	ofBoard := append([]string{"search"}, taskStates...) // each state takes the number of its page, from 0
	return []taskRoute{
		{"GET /api/health", (*uiRequest).taskHealth, nil, "Whether the ledger answers"},
		{"GET /api/state", (*uiRequest).taskState, nil, "Settings, counts, the first 500 tasks and the latest events"},
		{"GET /api/issues", (*uiRequest).taskList, ofTasks, "Up to 500 tasks, oldest first"},
		{"POST /api/issues", (*uiRequest).taskAdd, nil, "Add a task, as Todo"},
		{"GET /api/issue/{id}", (*uiRequest).taskDetail, nil, "A task with its proposals and sessions"},
		{"GET /api/issue/{id}/pipeline", (*uiRequest).taskPipeline, nil, "How far its attempt has got"},
		{"GET /api/issue/{id}/sessions", (*uiRequest).taskPipeline, nil,
			"The same, with each turn's prompt and output"},
		{"POST /api/issue/{id}/state", (*uiRequest).taskMove, nil, `Move it to the "state" in the body`},
		{"POST /api/issue/{id}/cancel", (*uiRequest).taskCancel, nil, "Cancel it for good"},
		{"POST /api/issue/{id}/retry", (*uiRequest).taskRetry, nil, "Run it again"},
		{"GET /api/events", (*uiRequest).taskEvents, ofEvents, "Up to 200 events, newest first"},
		{"GET /api/board", (*uiRequest).taskBoard, ofBoard, "The count of each state, and a page of its tasks"},
		{"GET /symphifo_runtime_state", (*uiRequest).taskState, nil, "As /api/state"},
		{"GET /symphifo_issues", (*uiRequest).taskList, ofTasks, "As /api/issues"},
		{"POST /symphifo_issues", (*uiRequest).taskAdd, nil, "As /api/issues"},
		{"GET /symphifo_events", (*uiRequest).taskEvents, ofEvents, "As /api/events"},
		{"GET /symphifo_agent_sessions", (*uiRequest).taskSessions, nil, "The sessions of the latest 200 turns"},
		{"GET /symphifo_agent_pipelines", (*uiRequest).taskPipelines, ofTasks, "The pipelines of up to 500 tasks"},
	}
}

func (route taskRoute) serve(r *uiRequest) (any, error) {
	if err := r.configFault(); err != nil { // a task's tenant comes from the config too
		return nil, err
	}
	settings, err := r.taskSettings(r.cfg)
	if err != nil {
		return nil, err
	}
	open := openLedger
	if r.Method == http.MethodPost {
		open = createLedger
	}
	store, err := r.ledger(open)
	if err != nil {
		return nil, err
	}
	q := queue{taskTables: store.tasks(), taskSettings: settings, seenState: r.body.get("seenState").text}
	return route.answer(r, q)
}

func (r *uiRequest) openAPI() (any, error) {
	paths := jsonRecord()
	for _, route := range taskRoutes() {
		method, path, _ := strings.Cut(route.pattern, " ")
		paths.ensure(path, jsonObject).set(strings.ToLower(method), toJSON(route.operation(method, path)))
	}
	token := map[string]string{"type": "apiKey", "in": "header", "name": "X-Synapsor-Ui-Token"}
	return map[string]any{
		"openapi":    "3.1.0",
		"info":       map[string]string{"title": "Countersign tasks", "version": productVersion},
		"paths":      paths,
		"security":   []any{map[string][]string{"token": {}}},
		"components": map[string]any{"securitySchemes": map[string]any{"token": token}},
	}, nil
}

// operation describes the route in OpenAPI's terms.
func (route taskRoute) operation(method, path string) map[string]any {
	status := "200"
	body := jsonRecord(textMember("type", "object"))
	addsATask := method == http.MethodPost && strings.HasSuffix(path, "issues")
	if addsATask {
		status = "201"
		body = embeddedSchema("task.v1").root.without("$schema", "$defs")
	}
	operation := map[string]any{
		"summary":    route.summary,
		"parameters": route.parameters(method, path),
		"responses": map[string]any{
			status:    map[string]string{"description": "JSON"},
			"default": map[string]string{"description": `{"ok": false, "error": {…}}`},
		},
	}
	if method == http.MethodPost {
		content := map[string]any{"application/json": map[string]any{"schema": body}}
		operation["requestBody"] = map[string]any{"content": content}
	}
	return operation
}

func (route taskRoute) parameters(method, path string) []any {
	text := map[string]string{"type": "string"}
	parameters := []any{}
	for _, name := range route.filters {
		parameters = append(parameters, map[string]any{"name": name, "in": "query", "schema": text})
	}
	if strings.Contains(path, "{id}") {
		parameters = append(parameters, map[string]any{"name": "id", "in": "path", "required": true, "schema": text})
	}
	if method == http.MethodPost {
		parameters = append(parameters, map[string]any{
			"name":        "X-Synapsor-Csrf",
			"in":          "header",
			"required":    true,
			"description": "csrf_token from /api/summary",
			"schema":      text,
		})
	}
	return parameters
}

func (r *uiRequest) taskHealth(q queue) (any, error) {
	if _, err := q.nextNumber(); err != nil {
		return nil, err
	}
	return map[string]any{
		"status":      "ok",
		"updatedAt":   nowInstant(),
		"config":      q.shown(),
		"trackerKind": "filesystem",
	}, nil
}

func (r *uiRequest) taskState(q queue) (any, error) {
	summary, err := q.summary("")
	if err != nil {
		return nil, err
	}
	tasks, err := q.all(taskFilter{limit: 500})
	if err != nil {
		return nil, err
	}
	events, err := q.events("", "", "", "", 500)
	if err != nil {
		return nil, err
	}
	running, err := q.leased()
	if err != nil {
		return nil, err
	}
	return map[string]any{
		"startedAt":     r.startedAt,
		"updatedAt":     summary.UpdatedAt,
		"trackerKind":   "filesystem",
		"sourceRepoUrl": q.root,
		"sourceRef":     "workspace",
		"workflowPath":  q.workflowPath(),
		"config":        q.shown(),
		"issues":        withoutPipelines(tasks),
		"events":        events,
		"notes":         []string{},
		"capabilities":  summary.ByCategory,
		"metrics": map[string]int{
			"total":         summary.Tasks,
			"queued":        summary.ByState[taskTodo],
			"inProgress":    summary.ByState[taskInProgress],
			"inReview":      summary.ByState[taskInReview],
			"blocked":       summary.ByState[taskBlocked],
			"done":          summary.ByState[taskDone],
			"cancelled":     summary.ByState[taskCancelled],
			"activeWorkers": running,
		},
	}, nil
}

func (r *uiRequest) tasksAsked(q queue) ([]*task, error) {
	asked := r.URL.Query()
	filter := taskFilter{
		state:    asked.Get("state"),
		category: cmp.Or(asked.Get("capabilityCategory"), asked.Get("category")),
		limit:    500,
	}
	return q.listed(filter, asked.Get("after"))
}

func (r *uiRequest) taskList(q queue) (any, error) {
	tasks, err := r.tasksAsked(q)
	if err != nil {
		return nil, err
	}
	return map[string]any{"issues": withoutPipelines(tasks)}, nil
}

func (r *uiRequest) taskPipelines(q queue) (any, error) {
	tasks, err := r.tasksAsked(q)
	if err != nil {
		return nil, err
	}
	pipelines := []*pipeline{}
	for _, t := range tasks {
		if t.Pipeline != nil {
			pipelines = append(pipelines, t.Pipeline)
		}
	}
	return map[string]any{"pipelines": pipelines}, nil
}

func (r *uiRequest) taskSessions(q queue) (any, error) {
	sessions, err := q.sessions("")
	return map[string]any{"sessions": sessions}, err
}

// boardPage is how many tasks a column shows at a time.
const boardPage = 20

type boardColumn struct {
	State string      `json:"state"`
	Count int         `json:"count"`
	Page  int         `json:"page"` // from 0
	Pages int         `json:"pages"`
	Tasks []jsonValue `json:"issues"`
}

func (r *uiRequest) taskBoard(q queue) (any, error) {
	asked := r.URL.Query()
	search := strings.TrimSpace(asked.Get("search"))
	counts, _, err := q.counts("")
	if err != nil {
		return nil, err
	}
	var columns []boardColumn
	for _, state := range taskStates {
		page, _ := strconv.Atoi(asked.Get(state)) // anything else is the first
		column := boardColumn{State: state, Count: counts[state], Page: page, Tasks: []jsonValue{}}
		if err := column.fill(q, search); err != nil {
			return nil, err
		}
		columns = append(columns, column)
	}
	return map[string]any{"columns": columns, "scheduled": r.wake != nil}, nil
}

// fill lists the oldest first while they wait, and the newest first once they have ended.
func (c *boardColumn) fill(q queue, search string) (err error) {
	filter := taskFilter{state: c.State, newestFirst: c.State == taskDone || c.State == taskCancelled}
	var tasks []*task
	if search == "" {
		filter.skip, filter.limit = c.firstShown(), boardPage
		tasks, err = q.all(filter)
	} else {
		tasks, err = searchTasks(q, c.State, search)
		if filter.newestFirst {
			slices.Reverse(tasks)
		}
		c.Count = len(tasks)
		tasks = tasks[c.firstShown():]
	}
	for _, t := range tasks[:min(len(tasks), boardPage)] {
		c.Tasks = append(c.Tasks, toJSON(t).without("history", "pipeline", "commandOutputTail", "description"))
	}
	return err
}

// firstShown turns to the last page if the one that was asked for is gone.
func (c *boardColumn) firstShown() int {
	c.Pages = max((c.Count+boardPage-1)/boardPage, 1)
	c.Page = min(max(c.Page, 0), c.Pages-1)
	return c.Page * boardPage
}

// searchTasks gives those that have every word, oldest first, and only as much of each as a board shows.
func searchTasks(q queue, state, search string) (found []*task, err error) {
	filter := taskFilter{state: state, mayHold: search, limit: pageRecords}
	for {
		candidates, err := q.all(filter)
		if len(candidates) == 0 {
			return found, err
		}
		for _, t := range candidates {
			filter.after = t.row.seq
			parts := append([]string{t.ID, t.Identifier, t.Title, t.Description, t.Tenant}, t.Labels...)
			if !holdsEveryWord(parts, search) {
				continue
			}
			t.row, t.History, t.Pipeline, t.OutputTail, t.Description = taskRow{}, nil, nil, "", ""
			found = append(found, t)
		}
	}
}

func (r *uiRequest) taskDetail(q queue) (any, error) { return q.detail(r.PathValue("id")) }

func (r *uiRequest) taskPipeline(q queue) (any, error) {
	t, err := q.find(r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	answer := map[string]any{"ok": true, "issueId": t.ID, "pipeline": t.Pipeline}
	if strings.HasSuffix(r.URL.Path, "/sessions") {
		answer["sessions"], err = q.sessions(t.ID)
	}
	return answer, err
}

func (r *uiRequest) taskEvents(q queue) (any, error) {
	asked := r.URL.Query()
	since := asked.Get("since")
	if since != "" {
		moment, ok := parseMoment(since)
		if !ok {
			return nil, errUsage.saying("since takes a time such as 2027-01-15T09:30:00Z")
		}
		since = formatInstant(moment.Time)
	}
	events, err := q.events("", asked.Get("issueId"), asked.Get("kind"), since, 200)
	return map[string]any{"events": events}, err
}

func (r *uiRequest) taskAdd(q queue) (any, error) {
	input, err := parseTask(r.body, 1)
	if err != nil {
		return nil, err
	}
	input.State = taskTodo
	tasks, added, err := q.add(input)
	if err != nil {
		return nil, err
	}
	if added == 0 {
		refusal := map[string]any{"ok": false, "error": errTaskExists, "issue": tasks[0]}
		return withStatus{http.StatusConflict, refusal}, nil
	}
	return withStatus{http.StatusCreated, r.taskChanged(tasks[0])}, nil
}

func (r *uiRequest) taskMove(q queue) (any, error) {
	t, err := q.move(r.PathValue("id"), r.body.get("state").text, r.body.get("note").text)
	return r.taskChanged(t), err
}

func (r *uiRequest) taskCancel(q queue) (any, error) {
	t, err := q.move(r.PathValue("id"), taskCancelled, "")
	return r.taskChanged(t), err
}

func (r *uiRequest) taskRetry(q queue) (any, error) {
	t, err := q.retry(r.PathValue("id"))
	return r.taskChanged(t), err
}

// taskChanged wakes this process's scheduler, if it has one, and returns the reply.
func (r *uiRequest) taskChanged(t *task) any {
	select {
	case r.wake <- struct{}{}:
	default:
	}
	return map[string]any{"ok": true, "issue": t}
}
