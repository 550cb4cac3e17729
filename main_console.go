package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"
)

// console is the only way in which a command prints. It escapes every argument,
// so that text from a model or a row cannot act on the terminal.
type console struct {
	out     *bufio.Writer
	in      *bufio.Reader
	colored bool
}

func newConsole() *console {
	wantsColor := os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	return &console{
		out:     bufio.NewWriter(os.Stdout),
		in:      bufio.NewReader(os.Stdin),
		colored: wantsColor && isTerminal(os.Stdout) && isTerminal(os.Stderr),
	}
}

func isTerminal(file *os.File) bool {
	info, err := file.Stat()
	null, _ := os.Stat(os.DevNull)
	return err == nil && info.Mode()&os.ModeCharDevice != 0 && !os.SameFile(info, null)
}

// painted is text that has been escaped already.
type painted string

const bold, red, green, yellow = "1", "31", "32", "33"

func (c *console) paint(color, text string) painted {
	text = escapeUnseen(text)
	if c.colored {
		text = "\x1b[" + color + "m" + text + "\x1b[0m"
	}
	return painted(text)
}

func printLine(to io.Writer, format string, args []any) {
	for i, arg := range args {
		switch arg.(type) {
		case painted, int, int64, float64:
		default:
			args[i] = escapeUnseen(fmt.Sprint(arg))
		}
	}
	fmt.Fprintf(to, format+"\n", args...)
}

// say prints a line of data.
func (c *console) say(format string, args ...any) { printLine(c.out, format, args) }

// note prints a line that is not data.
func (c *console) note(format string, args ...any) {
	c.out.Flush()
	printLine(os.Stderr, format, args)
}

func (c *console) warn(warning any) { c.note("%s %s", c.paint(yellow, "warning:"), warning) }

// asides is a console whose data also goes to stderr.
func (c *console) asides() *console {
	c.out.Flush()
	return &console{bufio.NewWriter(os.Stderr), c.in, c.colored}
}

func (c *console) table(rows [][]string) {
	const widestColumn = 60 // a longer cell pushes the rest of its own row only
	var widths []int
	for _, row := range rows {
		for i := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			row[i] = escapeUnseen(row[i])
			widths[i] = max(widths[i], min(utf8.RuneCountInString(row[i]), widestColumn))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			fmt.Fprintf(&line, "%-*s  ", widths[i], cell)
		}
		c.say("%s", painted(strings.TrimRight(line.String(), " ")))
	}
}

func (c *console) printJSON(value any) { c.out.Write(indentJSON(value)) }

// discardTypeAhead drops what was typed before a question, since it cannot be an answer to something not yet shown.
// A pipe keeps its lines: they are a script's answers, and no approval is read from one.
func (c *console) discardTypeAhead() error {
	if !isTerminal(os.Stdin) {
		return nil
	}
	c.in.Reset(os.Stdin)
	if err := flushTerminalInput(); err != nil {
		return errNotConfirmed.because("what was typed ahead could not be discarded: %v", err)
	}
	return nil
}

// ask reads one line. On a terminal, it is one that was typed after the prompt appeared.
func (c *console) ask(ctx context.Context, prompt string) (string, error) {
	c.out.Flush()
	if ctx.Err() != nil { // an earlier question may still be reading
		return "", errInterrupted
	}
	if err := c.discardTypeAhead(); err != nil {
		return "", err
	}
	fmt.Fprint(os.Stderr, escapeUnseen(prompt))
	answers := make(chan string, 1)
	go func() {
		if line, err := c.in.ReadString('\n'); err == nil {
			answers <- strings.TrimRight(line, "\r\n")
		}
		close(answers)
	}()
	select {
	case answer, ok := <-answers:
		if ok {
			return answer, nil
		}
	case <-ctx.Done():
	}
	fmt.Fprintln(os.Stderr)
	return "", errInterrupted
}

func (c *console) askUnseen(ctx context.Context, prompt string) (string, error) {
	if err := hideTyping(true); err != nil {
		return "", errKey.because("the typing could not be hidden: %v", err).advising("Use --passphrase-env.")
	}
	defer hideTyping(false)
	defer fmt.Fprintln(os.Stderr)
	return c.ask(ctx, prompt)
}

// confirm needs --yes, or a person at a terminal.
func (inv *invocation) confirm(question string) error {
	if inv.has("yes") {
		return nil
	}
	if !isTerminal(os.Stdin) {
		return errNotConfirmed.because("there is no terminal to ask on")
	}
	answer, _ := inv.ask(inv.ctx, question+" Type yes to confirm: ") // no answer is no yes
	if strings.EqualFold(strings.TrimSpace(answer), "y") {
		answer, _ = inv.ask(inv.ctx, "Type the whole word: ")
	}
	if strings.TrimSpace(answer) != "yes" {
		return errNotConfirmed
	}
	return nil
}

// export prints a document, or saves it when --output is given.
func (inv *invocation) export(marker string, produce func(io.Writer) error) error {
	if !inv.has("output") {
		return produce(inv.out)
	}
	if err := writeExport(inv.value("output"), marker, produce); err != nil {
		return err
	}
	inv.printWritten(inv.value("output"))
	return nil
}

// asJSON is an export of a document that is made only when it is needed.
func asJSON(produce func() (any, error)) func(io.Writer) error {
	return func(out io.Writer) error {
		document, err := produce()
		if err != nil {
			return err
		}
		_, err = out.Write(indentJSON(document))
		return err
	}
}

func (inv *invocation) printWritten(path string) {
	if inv.has("json") {
		inv.printJSON(map[string]any{"ok": true, "output": path})
	} else {
		inv.say("wrote %s", path)
	}
}

func (c *console) mark(ok bool) painted {
	if ok {
		return c.paint(green, "ok  ")
	}
	return c.paint(red, "FAIL")
}

func (c *console) printChecks(checks []checkResult) {
	for _, check := range checks {
		c.say("%s  %s: %s", c.mark(check.OK), check.Name, check.Detail)
	}
}
