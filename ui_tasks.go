package main

import (
	"cmp"
	"net/http"
	"strings"
)

// taskRoute is one route of the task queue. The OpenAPI description is made from the same table.
type taskRoute struct {
	pattern, summary, filters string
	answer                    func(*uiRequest, queue) (any, error)
}

func taskRoutes() []taskRoute {
	return []taskRoute{
		{"GET /api/health", "Whether the ledger answers", "", (*uiRequest).taskHealth},
		{"GET /api/state", "Settings, counts, the first 500 tasks and the latest events", "", (*uiRequest).taskState},
		{"GET /api/issues", "Up to 500 tasks, oldest first", "state capabilityCategory after", (*uiRequest).taskList},
		{"POST /api/issues", "Add a task, as Todo", "", (*uiRequest).taskAdd},
		{"GET /api/issue/{id}", "A task with its proposals and sessions", "", func(r *uiRequest, q queue) (any, error) { return q.detail(r.PathValue("id")) }},
		{"GET /api/issue/{id}/pipeline", "How far its attempt has got", "", (*uiRequest).taskPipeline},
		{"GET /api/issue/{id}/sessions", "The same, with each turn's prompt and output", "", (*uiRequest).taskPipeline},
		{"POST /api/issue/{id}/state", `Move it to the "state" in the body`, "", func(r *uiRequest, q queue) (any, error) {
			return r.taskChanged(q.move(r.PathValue("id"), r.body.get("state").text, r.body.get("note").text))
		}},
		{"POST /api/issue/{id}/cancel", "Cancel it for good", "", func(r *uiRequest, q queue) (any, error) {
			return r.taskChanged(q.move(r.PathValue("id"), taskCancelled, ""))
		}},
		{"POST /api/issue/{id}/retry", "Run it again", "", func(r *uiRequest, q queue) (any, error) { return r.taskChanged(q.retry(r.PathValue("id"))) }},
		{"GET /api/events", "Up to 200 events, newest first", "issueId kind since", (*uiRequest).taskEvents},
		{"GET /api/board", "The counts, and the first 50 tasks in each state", "", (*uiRequest).taskBoard},
		{"GET /symphifo_runtime_state", "As /api/state", "", (*uiRequest).taskState},
		{"GET /symphifo_issues", "As /api/issues", "state capabilityCategory after", (*uiRequest).taskList},
		{"POST /symphifo_issues", "As /api/issues", "", (*uiRequest).taskAdd},
		{"GET /symphifo_events", "As /api/events", "issueId kind since", (*uiRequest).taskEvents},
		{"GET /symphifo_agent_sessions", "The sessions of the latest 200 turns", "", func(_ *uiRequest, q queue) (any, error) {
			sessions, err := q.sessions("")
			return map[string]any{"sessions": sessions}, err
		}},
		{"GET /symphifo_agent_pipelines", "The pipelines of up to 500 tasks", "state capabilityCategory after", (*uiRequest).taskPipelines},
	}
}

func (route taskRoute) serve(r *uiRequest) (any, error) {
	settings, err := r.taskSettings(r.cfg)
	if err != nil {
		return nil, err
	}
	store, err := r.ledger(choose(r.Method == http.MethodPost, createLedger, openLedger))
	if err != nil {
		return nil, err
	}
	return route.answer(r, queue{taskTables: store.tasks(), taskSettings: settings})
}

func (r *uiRequest) openAPI() (any, error) {
	paths := jsonRecord()
	for _, route := range taskRoutes() {
		method, path, _ := strings.Cut(route.pattern, " ")
		parameters, text := []any{}, map[string]string{"type": "string"}
		for _, name := range strings.Fields(route.filters) {
			parameters = append(parameters, map[string]any{"name": name, "in": "query", "schema": text})
		}
		if strings.Contains(path, "{id}") {
			parameters = append(parameters, map[string]any{"name": "id", "in": "path", "required": true, "schema": text})
		}
		status, body := "200", jsonRecord(textMember("type", "object"))
		if strings.HasSuffix(path, "issues") && method == http.MethodPost {
			status, body = "201", embeddedSchema("task.v1").root.without("$schema", "$defs")
		}
		operation := map[string]any{"summary": route.summary, "responses": map[string]any{status: map[string]string{"description": "JSON"}, "default": map[string]string{"description": `{"ok": false, "error": {…}}`}}}
		if method == http.MethodPost {
			operation["requestBody"] = map[string]any{"content": map[string]any{"application/json": map[string]any{"schema": body}}}
			parameters = append(parameters, map[string]any{"name": "X-Synapsor-Csrf", "in": "header", "required": true, "description": "csrf_token from /api/summary", "schema": text})
		}
		operation["parameters"] = parameters
		paths.ensure(path, jsonObject).set(strings.ToLower(method), toJSON(operation))
	}
	return map[string]any{"openapi": "3.1.0", "info": map[string]string{"title": "Countersign tasks", "version": productVersion}, "paths": paths, "security": []any{map[string][]string{"token": {}}},
		"components": map[string]any{"securitySchemes": map[string]any{"token": map[string]string{"type": "apiKey", "in": "header", "name": "X-Synapsor-Ui-Token"}}}}, nil
}

func (r *uiRequest) taskHealth(q queue) (any, error) {
	_, err := q.nextNumber()
	return map[string]any{"status": "ok", "updatedAt": nowInstant(), "config": q.shown(), "trackerKind": "filesystem"}, err
}

func (r *uiRequest) taskState(q queue) (any, error) {
	summary, err := q.summary("")
	tasks, unlisted := q.all(taskFilter{limit: 500})
	events, unread := q.events("", "", "", "", 500)
	if err = cmp.Or(err, unlisted, unread); err != nil {
		return nil, err
	}
	count := summary.ByState
	return map[string]any{"startedAt": r.startedAt, "updatedAt": summary.UpdatedAt, "trackerKind": "filesystem", "sourceRepoUrl": q.root, "sourceRef": "workspace", "workflowPath": q.workflowPath(),
		"config": q.shown(), "issues": withoutPipelines(tasks), "events": events, "notes": []string{}, "capabilities": summary.ByCategory,
		"metrics": map[string]int{"total": summary.Tasks, "queued": count[taskTodo], "inProgress": count[taskInProgress], "inReview": count[taskInReview], "blocked": count[taskBlocked],
			"done": count[taskDone], "cancelled": count[taskCancelled], "activeWorkers": valueOf(q.leased())}}, nil
}

func (r *uiRequest) tasksAsked(q queue) ([]*task, error) {
	asked := r.URL.Query()
	return q.listed(taskFilter{state: asked.Get("state"), category: cmp.Or(asked.Get("capabilityCategory"), asked.Get("category")), limit: 500}, asked.Get("after"))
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
	pipelines := []*pipeline{}
	for i := 0; i < len(tasks) && err == nil; i++ {
		if tasks[i].Pipeline != nil {
			pipelines = append(pipelines, tasks[i].Pipeline)
		}
	}
	return map[string]any{"pipelines": pipelines}, err
}

func (r *uiRequest) taskBoard(q queue) (any, error) {
	counts, _, err := q.counts("")
	columns := []any{}
	for _, state := range taskStates {
		tasks, unread := q.all(taskFilter{state: state, limit: 50})
		if err = cmp.Or(err, unread); err != nil {
			return nil, err
		}
		cards := toJSON(tasks).mapItems(func(t jsonValue) jsonValue {
			return t.without("history", "pipeline", "commandOutputTail", "description")
		})
		columns = append(columns, map[string]any{"state": state, "count": counts[state], "issues": cards})
	}
	return map[string]any{"columns": columns, "scheduled": r.wake != nil}, nil
}

func (r *uiRequest) taskAdd(q queue) (any, error) {
	input, err := parseTask(r.body, 1)
	if input.State = taskTodo; err != nil {
		return nil, err
	}
	tasks, added, err := q.add(input)
	if err != nil {
		return nil, err
	} else if added == 0 {
		return withStatus{http.StatusConflict, map[string]any{"ok": false, "error": errTaskExists, "issue": tasks[0]}}, nil
	}
	return withStatus{http.StatusCreated, valueOf(r.taskChanged(tasks[0], nil))}, nil
}

func (r *uiRequest) taskChanged(t *task, err error) (any, error) {
	select {
	case r.wake <- struct{}{}:
	default:
	}
	return map[string]any{"ok": true, "issue": t}, err
}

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
	asked, since := r.URL.Query(), ""
	if moment, ok := parseMoment(asked.Get("since")); ok {
		since = formatInstant(moment.Time)
	} else if asked.Get("since") != "" {
		return nil, errUsage.saying("since takes a time such as 2027-01-15T09:30:00Z")
	}
	events, err := q.events("", asked.Get("issueId"), asked.Get("kind"), since, 200)
	return map[string]any{"events": events}, err
}
