//go:build !minimal

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// parseTask takes its keys in camelCase or snake_case.
func parseTask(given jsonValue, priority int) (taskInput, error) {
	input := taskInput{Priority: priority, Assigned: true}
	document := mergePatch(jsonRecord(), given)
	for i := range document.items {
		item := &document.items[i]
		item.name = taskKey(item.name)
		if item.kind == jsonNumber && (item.name == "id" || item.name == "identifier") {
			item.kind = jsonString
		}
		if isSlipInGuardingKey(item.name) {
			hint := suggestion(item.name, guardingKeys)
			return input, errTaskInvalid.because("it has the key %s%s", quoteName(item.name), hint)
		}
	}
	if found := checkSchema("task.v1", &document); found != nil {
		return input, errTaskInvalid.because("%s", joinViolations(found))
	}
	if len(uniqueNames(document.names())) < len(document.items) {
		return input, errTaskInvalid.because("it has one key in two spellings")
	}
	if err := document.decodeInto(&input); err != nil {
		return input, errTaskInvalid.because("%v", err)
	}
	created, isTime := parseMoment(compactOffset().ReplaceAllString(cmp.Or(input.CreatedAt, nowInstant()), "$1:$2"))
	if !isTime {
		return input, errTaskInvalid.because("createdAt must be a date, or a time such as 2027-01-15T09:30:00Z")
	}
	input.CreatedAt = formatInstant(created.Time)
	input.State = cmp.Or(stateNamed(input.State), taskTodo)
	return input, nil
}

// taskKey gives our own spelling of a key.
func taskKey(given string) string {
	words := nameWords(given)
	for i := 1; i < len(words); i++ {
		words[i] = strings.ToUpper(words[i][:1]) + words[i][1:]
	}
	key := strings.Join(words, "")
	switch key {
	case "files":
		return "paths"
	case "tenant":
		return "tenantId"
	case "dependsOn":
		return "blockedBy"
	}
	return key
}

// A tracker's own keys are ignored, but a slip in one of these would run the task for the wrong tenant, or too soon.
var guardingKeys = []string{"tenant", "tenantId", "principal", "blockedBy"}

func isSlipInGuardingKey(key string) bool {
	isClose := func(guarding string) bool { return editDistance(plainName(key), plainName(guarding)) < 2 }
	return !slices.Contains(guardingKeys, key) && slices.ContainsFunc(guardingKeys, isClose)
}

var compactOffset = lazyPattern(`([+-]\d\d)(\d\d)$`) // as some trackers write it

// stateNamed forgives case and punctuation, and returns "" for any other text.
func stateNamed(text string) string {
	plain := plainName(text)
	switch plain {
	case "canceled":
		return taskCancelled
	case "closed", "completed", "resolved":
		return taskDone
	}
	for _, state := range taskStates {
		if plain == plainName(state) {
			return state
		}
	}
	return ""
}

// parseSeeds reads a list of tasks, or an object that has one under "issues".
func parseSeeds(data []byte, defaults taskInput) (inputs []taskInput, err error) {
	document, err := parseJSON(withoutBOM(data))
	if err != nil {
		return nil, errTaskInvalid.because("%v", err)
	}
	if listed := document.member("issues"); listed != nil {
		document = *listed
	}
	if document.kind != jsonArray {
		return nil, errTaskInvalid.because("a list of issues was expected")
	}
	seen := map[string]bool{}
	for i, item := range document.items {
		input, err := parseTask(item, defaults.Priority)
		if err != nil {
			return nil, errTaskInvalid.because("issue %d: %s", i+1, asFault(err).detail)
		}
		input.ID = cmp.Or(input.ID, input.Identifier)
		input.seed = item.canonicalHash()
		input.fillFrom(defaults)
		identity := cmp.Or(input.ID, input.seed)
		if seen[identity] {
			return nil, errTaskInvalid.because("issue %d: it has the id of an earlier one", i+1)
		}
		seen[identity] = true
		inputs = append(inputs, input)
	}
	return inputs, nil
}

// fillFrom fills in what an entry leaves out, and adds to its lists.
func (input *taskInput) fillFrom(defaults taskInput) {
	input.MaxAttempts = cmp.Or(input.MaxAttempts, defaults.MaxAttempts)
	input.Tenant = cmp.Or(input.Tenant, defaults.Tenant)
	input.Principal = cmp.Or(input.Principal, defaults.Principal)
	input.Description = cmp.Or(input.Description, defaults.Description)
	input.Labels = slices.Concat(input.Labels, defaults.Labels)
	input.Paths = slices.Concat(input.Paths, defaults.Paths)
	input.BlockedBy = slices.Concat(input.BlockedBy, defaults.BlockedBy)
}

// add adds all or none. It returns each task as it stands, and how many are new: one whose id is there already is left
// as it is.
func (q queue) add(inputs ...taskInput) (tasks []*task, added int, err error) {
	idsOfBatch := map[string]string{}
	for i, input := range inputs {
		if input.ID == "" && input.seed != "" { // so that it too loads only once for each tenant
			inputs[i].ID = "SEED-" + shortHash(hashBytes([]byte(input.seed+cmp.Or(input.Tenant, q.tenant))), 12)
		}
		idsOfBatch[input.Identifier] = input.ID
	}
	err = q.inOneChange(func(q queue) error {
		var fresh []*task
		for _, input := range inputs {
			t, isNew, err := q.addOne(input, idsOfBatch)
			tasks = append(tasks, t)
			if err != nil {
				return err
			}
			if isNew {
				fresh = append(fresh, t)
			}
		}
		added = len(fresh)
		return q.refuseNewCycles(fresh)
	})
	return tasks, added, err
}

// refuseNewCycles seldom has to search: a new cycle passes through a new task that both waits and is awaited.
func (q queue) refuseNewCycles(fresh []*task) error {
	for _, t := range fresh {
		if len(t.BlockedBy) == 0 {
			continue
		}
		awaited, err := q.isAwaited(t.ID)
		if err != nil {
			return err
		}
		if awaited {
			return q.refuseCycles()
		}
	}
	return nil
}

func (q queue) refuseCycles() error {
	waits, err := q.waits()
	if err != nil {
		return err
	}
	blockers := map[string][]string{}
	for _, wait := range waits {
		blockers[wait.task] = append(blockers[wait.task], wait.blocker)
	}
	isOnPath := map[string]bool{} // false once all that it waits for has been seen
	var visit func(id string) error
	visit = func(id string) error {
		onPath, seen := isOnPath[id]
		if onPath {
			return errTaskInvalid.because("%s would wait for itself", id)
		}
		if seen {
			return nil
		}
		isOnPath[id] = true
		for _, blocker := range blockers[id] {
			if err := visit(blocker); err != nil {
				return err
			}
		}
		isOnPath[id] = false
		return nil
	}
	for _, wait := range waits {
		if err := visit(wait.task); err != nil {
			return err
		}
	}
	return nil
}

func (q queue) addOne(input taskInput, idsOfBatch map[string]string) (t *task, isNew bool, err error) {
	input.ID = cmp.Or(input.ID, input.Identifier)
	numbered := input.ID == ""
	if numbered {
		input.ID, err = q.freeID()
	} else {
		t, err = q.alreadyAdded(input)
	}
	if t != nil || err != nil {
		return t, false, err
	}
	t = &task{taskInput: input, Numbered: numbered}
	t.Identifier = cmp.Or(t.Identifier, t.ID)
	t.Tenant = cmp.Or(t.Tenant, q.tenant)
	t.Principal = cmp.Or(t.Principal, q.principal)
	t.Paths = append([]string{}, t.Paths...)
	t.BlockedBy, err = q.idsOf(t.BlockedBy, idsOfBatch)
	if err != nil {
		return nil, false, err
	}
	t.CancelledForGood = t.State == taskCancelled
	if t.State == taskBlocked {
		t.NextRetryAt = t.CreatedAt
	}
	q.route(t, nil)
	t.note("info", "added as %s", t.State)
	return t, true, q.save(t)
}

func (q queue) freeID() (string, error) {
	number, err := q.nextNumber()
	if err != nil {
		return "", err
	}
	for ; ; number++ {
		id := fmt.Sprint("LOCAL-", number)
		if taken, err := q.named(id); taken == nil {
			return id, err
		}
	}
}

// alreadyAdded returns the task with the input's id, or nil. A seed must not be taken for a different task.
func (q queue) alreadyAdded(input taskInput) (*task, error) {
	row, err := q.named(input.ID)
	if row == nil || row.id != input.ID {
		return nil, err
	}
	t, err := taskFrom(*row)
	if err != nil {
		return nil, err
	}
	tenant := cmp.Or(input.Tenant, q.tenant)
	isAnotherTenants := tenant != "" && t.Tenant != "" && t.Tenant != tenant
	sharesOnlyItsNumber := t.Numbered && t.Title != input.Title
	if input.seed != "" && (isAnotherTenants || sharesOnlyItsNumber) {
		return t, errTaskExists.saying("%s is the id of a different task", t.ID)
	}
	return t, nil
}

// idsOf keeps the name of a task that has not been added yet.
func (q queue) idsOf(names []string, idsOfBatch map[string]string) ([]string, error) {
	var ids []string
	for _, name := range names {
		row, err := q.named(name)
		if err != nil {
			return nil, err
		}
		if row != nil {
			ids = append(ids, row.id)
		} else {
			ids = append(ids, cmp.Or(idsOfBatch[name], name))
		}
	}
	return append([]string{}, uniqueNames(ids)...), nil
}
