// The process family runs child processes, makes HTTP calls, replaces files and shares work
// between goroutines, within limits. It knows nothing of the ledger or the sources.

package main

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"time"
	"unicode"
)

// basicVariables are what any program needs in order to start. They hold no secret.
var basicVariables = strings.Fields(`PATH HOME USER LOGNAME LANG LC_ALL LC_CTYPE TZ TMPDIR TEMP TMP SYSTEMROOT SSL_CERT_FILE SSL_CERT_DIR`)

// childEnvironment is an allow-list: the basics, and the named variables that are set.
func childEnvironment(pass ...string) []string {
	env := []string{} // nil would mean "inherit everything"
	for _, name := range uniqueNames(basicVariables, pass) {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// splitCommand splits a command line into words without a shell. Quotes group, a
// backslash takes the next character as it is, and nothing is expanded.
func splitCommand(line string) (words []string, err error) {
	var word []rune
	var quote rune
	endWord := func() {
		if len(word) > 0 {
			words, word = append(words, string(word)), nil
		}
	}
	for rest := []rune(line); len(rest) > 0; rest = rest[1:] {
		switch r := rest[0]; {
		case r == '\\' && len(rest) > 1:
			rest = rest[1:]
			word = append(word, rest[0])
		case quote != 0 && r == quote:
			quote = 0
		case quote == 0 && (r == '"' || r == '\''):
			quote = r
		case quote == 0 && unicode.IsSpace(r):
			endWord()
		default:
			word = append(word, r)
		}
	}
	if endWord(); quote != 0 {
		return nil, errors.New("has a quote that is never closed")
	} else if words == nil {
		return nil, errors.New("is empty")
	}
	return words, nil
}

// selfCommand runs this program again.
func selfCommand(args ...string) []string {
	self, err := os.Executable()
	if err != nil {
		self = os.Args[0]
	}
	return append([]string{self}, args...)
}

// safeLog escapes the characters that JSON lets through and a terminal would act on.
type safeLog struct{ out io.Writer }

func (s safeLog) Write(line []byte) (int, error) {
	_, err := io.WriteString(s.out, escapeUnseen(string(line[:len(line)-1]))+"\n")
	return len(line), err
}

func sleep(ctx context.Context, pause time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
}

// backoff doubles from a second.
func backoff(failures int, most time.Duration) time.Duration {
	return min(time.Second<<min(max(failures-1, 0), 20), most)
}

const forever = 100 * 365 * 24 * time.Hour
