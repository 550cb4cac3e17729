package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// parseTask takes its keys in camelCase or snake_case.
func parseTask(given jsonValue, priority int) (taskInput, error) {
	input, document := taskInput{Priority: priority, Assigned: true}, mergePatch(jsonRecord(), given)
	for i := range document.items {
		item, words := &document.items[i], nameWords(document.items[i].name)
		for j := 1; j < len(words); j++ {
			words[j] = strings.ToUpper(words[j][:1]) + words[j][1:]
		}
		item.name = strings.Join(words, "")
		if item.name = cmp.Or(map[string]string{"files": "paths", "tenant": "tenantId", "dependsOn": "blockedBy"}[item.name], item.name); item.kind == jsonNumber && (item.name == "id" || item.name == "identifier") {
			item.kind = jsonString
		}
		// A tracker's own keys are ignored, but a slip in one of these would run the task for the wrong tenant, or too soon.
		if guarding := []string{"tenant", "tenantId", "principal", "blockedBy"}; !slices.Contains(guarding, item.name) && slices.ContainsFunc(guarding, func(key string) bool { return editDistance(plainName(item.name), plainName(key)) < 2 }) {
			return input, errTaskInvalid.because("it has the key %s%s", quoteName(item.name), suggestion(item.name, guarding))
		}
	}
	if found := checkSchema("task.v1", &document); found != nil {
		return input, errTaskInvalid.because("%s", joinViolations(found))
	} else if len(uniqueNames(document.names())) < len(document.items) {
		return input, errTaskInvalid.because("it has one key in two spellings")
	} else if err := document.decodeInto(&input); err != nil {
		return input, errTaskInvalid.because("%v", err)
	}
	created, isTime := parseMoment(compactOffset().ReplaceAllString(cmp.Or(input.CreatedAt, nowInstant()), "$1:$2"))
	if !isTime {
		return input, errTaskInvalid.because("createdAt must be a date, or a time such as 2027-01-15T09:30:00Z")
	}
	input.CreatedAt, input.State = formatInstant(created.Time), cmp.Or(stateNamed(input.State), taskTodo)
	return input, nil
}

var compactOffset = lazyPattern(`([+-]\d\d)(\d\d)$`) // as some trackers write it

// stateNamed forgives case and punctuation, and returns "" for any other text.
func stateNamed(text string) string {
	for _, state := range taskStates {
		if plain := plainName(text); cmp.Or(map[string]string{"canceled": "cancelled", "closed": "done", "completed": "done", "resolved": "done"}[plain], plain) == plainName(state) {
			return state
		}
	}
	return ""
}

// parseSeeds reads a list of tasks, or an object that has one under "issues". The defaults fill in what an entry leaves out.
func parseSeeds(data []byte, defaults taskInput) (inputs []taskInput, err error) {
	document, err := parseJSON(withoutBOM(data))
	if listed := document.member("issues"); listed != nil {
		document = *listed
	}
	if err != nil || document.kind != jsonArray {
		return nil, errTaskInvalid.because("%v", cmp.Or(err, errors.New("a list of issues was expected")))
	}
	seen := map[string]bool{}
	for i, item := range document.items {
		input, err := parseTask(item, defaults.Priority)
		input.ID, input.seed, input.MaxAttempts = cmp.Or(input.ID, input.Identifier), item.canonicalHash(), cmp.Or(input.MaxAttempts, defaults.MaxAttempts)
		input.Tenant, input.Principal, input.Description = cmp.Or(input.Tenant, defaults.Tenant), cmp.Or(input.Principal, defaults.Principal), cmp.Or(input.Description, defaults.Description)
		input.Labels, input.Paths, input.BlockedBy = slices.Concat(input.Labels, defaults.Labels), slices.Concat(input.Paths, defaults.Paths), slices.Concat(input.BlockedBy, defaults.BlockedBy)
		if err == nil && seen[cmp.Or(input.ID, input.seed)] {
			err = errTaskInvalid.because("it has the id of an earlier one")
		}
		if inputs, seen[cmp.Or(input.ID, input.seed)] = append(inputs, input), true; err != nil {
			return nil, errTaskInvalid.because("issue %d: %s", i+1, asFault(err).detail)
		}
	}
	return inputs, nil
}

// add adds all or none. It returns each task as it stands, and how many are new: one whose id is there already is left as it is.
func (q queue) add(inputs ...taskInput) (tasks []*task, added int, err error) {
	ids := map[string]string{}
	for i, input := range inputs {
		if input.ID == "" && input.seed != "" { // so that it too loads only once for each tenant
			inputs[i].ID = "SEED-" + shortHash(hashBytes([]byte(input.seed+cmp.Or(input.Tenant, q.tenant))), 12)
		}
		ids[input.Identifier] = input.ID
	}
	err = q.inOneChange(func(q queue) error {
		var waiting []string
		for _, input := range inputs {
			t, isNew, err := q.addOne(input, ids)
			if tasks = append(tasks, t); err != nil {
				return err
			} else if isNew {
				if added++; len(t.BlockedBy) > 0 {
					waiting = append(waiting, t.ID)
				}
			}
		}
		for _, id := range waiting { // a new cycle passes through a new task that both waits and is awaited
			if awaited, err := q.isAwaited(id); awaited || err != nil {
				return cmp.Or(err, q.refuseCycles())
			}
		}
		return nil
	})
	return tasks, added, err
}

func (q queue) refuseCycles() error {
	waits, err := q.waits()
	blockers, isOnPath := map[string][]string{}, map[string]bool{}
	for _, pair := range waits {
		blockers[pair[0]] = append(blockers[pair[0]], pair[1])
	}
	var visit func(id string)
	visit = func(id string) {
		if onPath, seen := isOnPath[id]; onPath {
			err = cmp.Or(err, error(errTaskInvalid.because("%s would wait for itself", id)))
		} else if !seen {
			isOnPath[id] = true
			for _, blocker := range blockers[id] {
				visit(blocker)
			}
			isOnPath[id] = false
		}
	}
	for _, pair := range waits {
		visit(pair[0])
	}
	return err
}

func (q queue) addOne(input taskInput, idsOfBatch map[string]string) (t *task, isNew bool, err error) {
	numbered := input.ID == "" && input.Identifier == ""
	if input.ID = cmp.Or(input.ID, input.Identifier); numbered {
		number, err := q.nextNumber()
		for taken := new(taskRow); taken != nil && err == nil; number++ {
			input.ID = fmt.Sprint("LOCAL-", number)
			taken, err = q.named(input.ID)
		}
		if err != nil {
			return nil, false, err
		}
	} else if row, err := q.named(input.ID); err != nil {
		return nil, false, err
	} else if row != nil && row.id == input.ID {
		t, err = taskFrom(*row)
		if err != nil {
			return nil, false, err
		}
		tenant := cmp.Or(input.Tenant, q.tenant)
		isAnotherTenants := tenant != "" && t.Tenant != "" && t.Tenant != tenant
		if input.seed != "" && (isAnotherTenants || t.Numbered && t.Title != input.Title) {
			err = errTaskExists.saying("%s is the id of a different task", t.ID)
		}
		return t, false, err
	}
	t = &task{taskInput: input, Numbered: numbered}
	t.Identifier, t.Tenant, t.Principal = cmp.Or(t.Identifier, t.ID), cmp.Or(t.Tenant, q.tenant), cmp.Or(t.Principal, q.principal)
	for i, name := range t.BlockedBy {
		if row, _ := q.named(name); row != nil {
			t.BlockedBy[i] = row.id
		} else {
			t.BlockedBy[i] = cmp.Or(idsOfBatch[name], name)
		}
	}
	t.BlockedBy, t.Paths = append([]string{}, uniqueNames(t.BlockedBy)...), append([]string{}, t.Paths...)
	if t.CancelledForGood = t.State == taskCancelled; t.State == taskBlocked {
		t.NextRetryAt = t.CreatedAt
	}
	q.route(t, nil)
	t.note("info", "added as %s", t.State)
	return t, true, q.save(t)
}
