package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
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
		if item.name = cmp.Or(map[string]string{"files": "paths", "tenant": "tenantId"}[item.name], item.name); item.kind == jsonNumber && (item.name == "id" || item.name == "identifier") {
			item.kind = jsonString
		}
	}
	if found := taskSchema().validate(&document); found != nil {
		return input, errTaskInvalid.because("%s", joinViolations(found))
	} else if len(uniqueNames(document.names())) < len(document.items) {
		return input, errTaskInvalid.because("it has one key in two spellings")
	} else if err := document.decodeInto(&input); err != nil {
		return input, errTaskInvalid.because("%v", err)
	}
	created, _ := parseMoment(cmp.Or(input.CreatedAt, nowInstant()))
	input.CreatedAt, input.State = formatInstant(created.Time), cmp.Or(stateNamed(input.State), taskTodo)
	return input, nil
}

var taskSchema = sync.OnceValue(func() *jsonSchema { return embeddedSchema("task.v1") })

// stateNamed forgives case and punctuation, and returns "" for any other text.
func stateNamed(text string) string {
	for _, state := range taskStates {
		if plain := strings.Replace(plainName(text), "canceled", "cancelled", 1); plain == plainName(state) {
			return state
		}
	}
	return ""
}

// parseSeeds reads a list of tasks, or an object that has one under "issues". One with no id gets one from its content, so that it too loads only once.
func parseSeeds(data []byte) (inputs []taskInput, err error) {
	document, err := parseJSON(withoutBOM(data))
	if listed := document.member("issues"); listed != nil {
		document = *listed
	}
	if err != nil || document.kind != jsonArray {
		return nil, errTaskInvalid.because("%v", cmp.Or(err, errors.New("a list of issues was expected")))
	}
	seen := map[string]bool{}
	for i, item := range document.items {
		input, err := parseTask(item, 1)
		if input.ID = cmp.Or(input.ID, input.Identifier, "SEED-"+item.canonicalHash()[len("sha256:"):][:12]); err == nil && seen[input.ID] {
			err = errTaskInvalid.because("it has the id of an earlier one")
		}
		if inputs, seen[input.ID] = append(inputs, input), true; err != nil {
			return nil, errTaskInvalid.because("issue %d: %s", i+1, asFault(err).detail)
		}
	}
	return inputs, nil
}

// add adds all or none. It returns each task as it stands, and how many are new: one whose id is there already is left as it is.
func (q queue) add(inputs ...taskInput) (tasks []*task, added int, err error) {
	ids := map[string]string{}
	for _, input := range inputs {
		ids[input.Identifier] = input.ID
	}
	err = q.inOneChange(func(q queue) error {
		for _, input := range inputs {
			t, isNew, err := q.addOne(input, ids)
			if tasks = append(tasks, t); err != nil {
				return err
			} else if isNew {
				added++
			}
		}
		return nil
	})
	return tasks, added, err
}

func (q queue) addOne(input taskInput, idsOfBatch map[string]string) (t *task, isNew bool, err error) {
	if input.ID = cmp.Or(input.ID, input.Identifier); input.ID == "" {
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
		return t, false, err
	}
	t = &task{taskInput: input}
	t.Identifier, t.Tenant, t.Principal = cmp.Or(t.Identifier, t.ID), cmp.Or(t.Tenant, q.tenant), cmp.Or(t.Principal, q.principal)
	for i, name := range t.BlockedBy {
		if row, _ := q.named(name); row != nil {
			t.BlockedBy[i] = row.id
		} else {
			t.BlockedBy[i] = cmp.Or(idsOfBatch[name], name)
		}
	}
	if t.BlockedBy, t.Paths = append([]string{}, uniqueNames(t.BlockedBy)...), append([]string{}, t.Paths...); slices.Contains(t.BlockedBy, t.ID) {
		return nil, false, errTaskInvalid.because("%s is blocked by itself", t.ID)
	}
	if t.Withdrawn = t.State == taskCancelled; t.State == taskBlocked {
		t.NextRetryAt = t.CreatedAt
	}
	q.route(t, nil)
	t.note("info", "added as %s", t.State)
	return t, true, q.save(t)
}
