package main

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"unicode"
)

// A compact list has the same few tools however large the config is. They find the others, describe
// them and pass calls on to them, and so add no authority of their own.

const (
	findTool, describeToolName  = "find_tools", "describe_tool"
	readThrough, proposeThrough = "call_read", "call_proposal"

	toolsPerPage = 20
)

// compactDefinitions is empty unless the config asks for a compact list. Every word here is in every prompt.
func compactDefinitions(cfg *config) (tools []toolDefinition) {
	if cfg.ToolList != toolListCompact || len(cfg.Capabilities) == 0 {
		return nil
	}
	type arguments = map[string]argumentSchema
	define := func(name string, effect toolEffect, purpose string, takes arguments, example jsonValue) {
		tool := newToolDefinition(name, purpose)
		tool.InputSchema.Properties = takes
		tool.Example = jsonRecord(example)
		tool.annotate(effect)
		tools = append(tools, tool)
	}
	text := argumentSchema{Type: "string"}
	call := arguments{"name": text, "arguments": {Type: "object"}}
	search := arguments{"query": text, "page": {Type: "integer"}}
	first := textMember("name", cfg.Capabilities[0].Name)
	define(findTool, onlyReads, "Find database tools by keywords", search, member("page", 1))
	define(describeToolName, onlyReads, "Describe a found tool", arguments{"name": text}, first)
	define(readThrough, onlyReads, "Call a read or search", call, first)
	if offersStatus(cfg) {
		define(proposeThrough, onlyAdds, "Call a proposal tool", call, first)
	}
	return tools
}

// listedTools are those that a client is told of.
func listedTools(cfg *config, underscores bool) []toolDefinition {
	tools := compactDefinitions(cfg)
	if tools == nil {
		return toolDefinitions(cfg, underscores)
	}
	if offersStatus(cfg) {
		tools = append(tools, statusDefinition())
	}
	return tools
}

// foundTool is one that the compact list leads to.
type foundTool struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	CallWith    string `json:"call_with"`

	capability *capability // nil if it is built in
	builtin    builtinTool
	terms      toolTerms
}

// findableTools leaves out whatever no listed tool could call with its annotations still true: those that
// discard checkpoints and, where nothing can be proposed, all that work on them. They can be called by name.
func findableTools(cfg *config) (tools []foundTool) {
	through := map[bool]string{true: readThrough, false: proposeThrough}
	for i := range cfg.Capabilities {
		c := &cfg.Capabilities[i]
		if c.proposes() && cfg.Mode == modeReadOnly {
			continue
		}
		description := c.Description
		if description == "" {
			description = describeTool(c, cfg.Mode)
		}
		tools = append(tools, foundTool{
			Name: c.Name, Description: description, CallWith: through[!c.proposes()], capability: c,
		})
	}
	proposes := offersStatus(cfg)
	for _, t := range builtinTools(cfg) {
		if proposes && t.effect != mayRemove {
			tools = append(tools, foundTool{
				Name: t.name, Description: t.description, CallWith: through[t.effect == onlyReads], builtin: t,
			})
		}
	}
	for i := range tools {
		tools[i].terms = tools[i].words()
	}
	return tools
}

// callCompact answers one of the compactDefinitions.
func (b *toolbox) callCompact(ctx context.Context, by *caller, listed toolDefinition, given jsonValue) ([]byte, error) {
	args, err := listed.check(given)
	if err != nil {
		return nil, err
	}
	if listed.Name == findTool {
		return resultWithin(findTools(b.findable(), args.get("query").text, max(args.get("page").count(), 1)), nil)
	}
	tool, err := b.findableNamed(args.get("name").text)
	switch {
	case err != nil:
		return nil, err
	case listed.Name == describeToolName:
		return resultWithin(tool.described(b.cfg), nil)
	case listed.Name != tool.CallWith:
		return nil, errArgNotAllowed.saying("%s is called through %s", tool.Name, tool.CallWith)
	}
	return b.Call(ctx, by, tool.Name, args.get("arguments"))
}

// findableNamed takes a name in any spelling. An unknown one is a refusal that the model reads, and no protocol error.
func (b *toolbox) findableNamed(name string) (foundTool, error) {
	if name == "" {
		return foundTool{}, errArgRequired.saying("name is required; %s gives the names", findTool)
	}
	if t := b.tools[name]; t != nil && t.proposes() && b.cfg.Mode == modeReadOnly {
		return foundTool{}, errProposalsOff
	}
	if t := b.tools[name]; t != nil {
		name = t.Name
	}
	var names []string
	for _, tool := range b.findable() {
		if tool.Name == name {
			return tool, nil
		}
		names = append(names, tool.Name)
	}
	hint := suggestion(name, names)
	return foundTool{}, errArgNotAllowed.saying("%s gives no tool %s%s", findTool, quoteName(name), hint)
}

func (t foundTool) described(cfg *config) jsonValue {
	var definition toolDefinition
	if t.capability != nil {
		definition = defineTool(t.capability, cfg.Mode)
	} else {
		definition = builtinDefinition(cfg, t.builtin, false)
		if _, takesTool := definition.InputSchema.Properties["tool"]; takesTool { // in place of every search's name
			definition.InputSchema.Properties["tool"] = argumentSchema{Type: "string", Description: "A search's name."}
		}
	}
	described := toJSON(t)
	described.set("inputSchema", toJSON(definition.InputSchema))
	if t.capability != nil && t.capability.Kind == "read" {
		described.set("shows", toJSON(t.capability.VisibleColumns))
	}
	return described
}

// findTools gives one page, the best first. With no words it goes through all of them in the config's order.
func findTools(all []foundTool, query string, page int) jsonValue {
	if words := searchTerms(query); words != nil {
		all = rankTools(all, words)
	}
	start := min(min(page-1, len(all))*toolsPerPage, len(all))
	end := min(start+toolsPerPage, len(all))
	shown := jsonList().named("tools")
	for _, tool := range all[start:end] {
		const longest = 200
		tool.Description = stringScalar(tool.Description).cut(longest).text
		shown.items = append(shown.items, toJSON(tool))
	}
	result := jsonRecord(member("total", len(all)), member("has_more", end < len(all)))
	if end < len(all) {
		result.set("next_page", toJSON(page+1))
	}
	if len(all) == 0 {
		result.set("hint", toJSON("Try other words, or leave out the query to go through all of the tools."))
	}
	result.items = append(result.items, shown)
	return result
}

// searchTerms are a text's words in lower case and in the singular, so that OrderLines finds order_line.
func searchTerms(text string) (terms []string) {
	isBreak := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	for _, field := range strings.FieldsFunc(text, isBreak) {
		words := nameWords(field)
		if strings.Join(words, "") != strings.ToLower(field) { // it has letters that no tool's name can
			words = []string{strings.ToLower(field)}
		}
		for _, word := range words {
			terms = append(terms, singular(word))
		}
	}
	return terms
}

// toolTerms are a tool's search terms, from the place that counts most to the one that counts least.
type toolTerms [3][]string

// words has only what the model may know. The name of a search's table, for one, is not public.
func (t foundTool) words() toolTerms {
	var details []string
	if t.capability != nil {
		for _, step := range t.capability.steps() {
			details = append(details, step.shown()...)
		}
		details = slices.Concat(details, sortedKeys(t.capability.Args), sortedKeys(t.capability.Include))
		for _, p := range t.capability.Translation.Properties {
			details = append(details, p.Description)
		}
	}
	return toolTerms{searchTerms(t.Name), searchTerms(t.Description), searchTerms(strings.Join(details, " "))}
}

// weight says how well a tool has a word. The start of a word, or a piece of one in another script, counts half.
func (w toolTerms) weight(wanted string) (best float64) {
	const shortestStart = 3
	isASCII := !strings.ContainsFunc(wanted, func(r rune) bool { return r > unicode.MaxASCII })
	holdsPart := func(word string) bool {
		return len(wanted) >= shortestStart && strings.HasPrefix(word, wanted) ||
			!isASCII && strings.Contains(word, wanted)
	}
	for place, weight := range []float64{8, 2, 1.5} {
		switch {
		case slices.Contains(w[place], wanted):
			best = max(best, weight)
		case slices.ContainsFunc(w[place], holdsPart):
			best = max(best, weight/2)
		}
	}
	return best
}

// rankTools keeps the tools that have any of the words. A word counts for more the fewer tools have it.
func rankTools(tools []foundTool, wanted []string) (ranked []foundTool) {
	const mostWords = 32
	scores := make([]float64, len(tools))
	for _, word := range uniqueNames(wanted[:min(len(wanted), mostWords)]) {
		weights, holders := make([]float64, len(tools)), 0
		for i, tool := range tools {
			weights[i] = tool.terms.weight(word)
			if weights[i] > 0 {
				holders++
			}
		}
		rarity := math.Log(1 + float64(len(tools))/float64(max(holders, 1)))
		for i, weight := range weights {
			scores[i] += weight * rarity
		}
	}
	var places []int
	for i, score := range scores {
		if score > 0 {
			places = append(places, i)
		}
	}
	// Of two that are level, the shorter name has less that was not asked for: orders before order_lines.
	slices.SortFunc(places, func(a, b int) int {
		return cmp.Or(cmp.Compare(scores[b], scores[a]), len(tools[a].terms[0])-len(tools[b].terms[0]), a-b)
	})
	for _, place := range places {
		ranked = append(ranked, tools[place])
	}
	return ranked
}
