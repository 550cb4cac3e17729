// The process family runs child processes, makes HTTP calls, replaces files and shares work
// between goroutines, within limits. It knows nothing of the ledger or the sources.

package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
	"unicode"
)

// basicVariables are what any program needs in order to start. They hold no secret.
var basicVariables = []string{
	"PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "TEMP", "TMP", "SYSTEMROOT",
	"SSL_CERT_FILE", "SSL_CERT_DIR",
}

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
		if word != nil {
			words = append(words, string(word))
			word = nil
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
			if word == nil { // "" is a word too
				word = []rune{}
			}
		case quote == 0 && unicode.IsSpace(r):
			endWord()
		default:
			word = append(word, r)
		}
	}
	endWord()
	if quote != 0 {
		return nil, errors.New("has a quote that is never closed")
	}
	if words == nil || words[0] == "" {
		return nil, errors.New("is empty")
	}
	return words, nil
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

const (
	maxReplyBytes = 1 << 20
	// stopGrace is how long a process has between being asked to end and being killed.
	stopGrace = 500 * time.Millisecond
)

// exchange is what came of giving one input to a command or an endpoint.
type exchange struct {
	delivered bool // false only if the other side certainly never got the input
	status    int  // the exit status (-1 after a signal), or the HTTP status
	header    http.Header
	output    []byte
	stderr    string
	err       error // why there is no whole answer; it holds no URL or argument
}

var (
	errTooSlow     = errors.New("did not answer in time")
	errReplyTooBig = errors.New("sent a reply over the limit of 1 MiB")
	errCutShort    = errors.New("was interrupted")
)

func whyEnded(ctx context.Context) error {
	if cause := context.Cause(ctx); cause == errTooSlow || cause == errReplyTooBig {
		return cause
	}
	return errCutShort
}

// child is a program to run without a shell, in a process group of its own.
type child struct {
	argv, env      []string
	dir            string
	stdin          io.Reader
	stdout, stderr io.Writer
	timeout        time.Duration
	files          []*os.File // from descriptor 3 on
	started        func(pid int)
}

// run ends the whole group if the program runs too long, or ctx ends.
func (c child) run(ctx context.Context) exchange {
	ctx, cancel := context.WithTimeoutCause(ctx, c.timeout, errTooSlow)
	defer cancel()
	process := exec.CommandContext(ctx, c.argv[0], c.argv[1:]...)
	process.Env = c.env
	process.Dir = c.dir
	process.Stdin = c.stdin
	process.Stdout = c.stdout
	process.Stderr = c.stderr
	process.SysProcAttr = ownProcessGroup()
	process.WaitDelay = stopGrace
	process.ExtraFiles = c.files
	process.Cancel = func() error { return endProcessGroup(process.Process, false) }
	if err := process.Start(); err != nil {
		for errors.Unwrap(err) != nil { // the outer errors quote the command
			err = errors.Unwrap(err)
		}
		return exchange{status: -1, err: err}
	}
	if c.started != nil {
		c.started(process.Process.Pid)
	}
	process.Wait()
	result := exchange{delivered: true, status: process.ProcessState.ExitCode()}
	if ctx.Err() != nil {
		endProcessGroup(process.Process, true)
		result.err = whyEnded(ctx)
	}
	return result
}

// runCommand runs a program for its output, and also ends it if it writes too much.
func runCommand(ctx context.Context, c child) exchange {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stdout := &cappedBuffer{limit: maxReplyBytes, onOverflow: func() { stop(errReplyTooBig) }}
	stderr := &cappedBuffer{limit: 2000}
	c.stdout, c.stderr = stdout, stderr
	result := c.run(ctx)
	result.output, result.stderr = stdout.kept, stderr.String()
	return result
}

// runWatched is runCommand for a program that must not outlive this process.
func runWatched(ctx context.Context, c child) exchange {
	watch := startWatchman()
	defer watch.dismiss()
	c.stdin = io.MultiReader(watch, c.stdin)
	c.started = watch.follow
	return runCommand(ctx, c)
}

// watchman kills a program's process group if this process dies first, even by SIGKILL. A handler would
// otherwise run on with no timeout, and could write long after an operator had been allowed to say that it did not.
type watchman struct {
	shell     *exec.Cmd
	lifeline  io.WriteCloser // nil where there is no /bin/sh
	following chan struct{}
}

// watchmanScript reads the group's id, and then either a second line, which dismisses it, or the end of the pipe.
const watchmanScript = `read -r group && { read -r _ || kill -s KILL -- "-$group"; }`

func startWatchman() *watchman {
	w := &watchman{shell: exec.Command("/bin/sh", "-c", watchmanScript), following: make(chan struct{})}
	w.shell.Env = []string{}
	w.shell.SysProcAttr = ownProcessGroup()
	lifeline, err := w.shell.StdinPipe()
	if err == nil && w.shell.Start() == nil {
		w.lifeline = lifeline
	}
	return w
}

func (w *watchman) follow(group int) {
	if w.lifeline != nil {
		fmt.Fprintln(w.lifeline, group)
	}
	close(w.following)
}

// Read gives nothing. It holds back the input that follows it until the program is being watched.
func (w *watchman) Read([]byte) (int, error) {
	<-w.following
	return 0, io.EOF
}

func (w *watchman) dismiss() {
	if w.lifeline == nil {
		return
	}
	io.WriteString(w.lifeline, "\n\n") // the first stands in for the id of a program that never started
	w.lifeline.Close()
	w.shell.Wait()
}

// cappedBuffer keeps the start of a child's output, and drops the rest so that the child never blocks.
type cappedBuffer struct {
	limit      int
	kept       []byte
	cut        bool
	onOverflow func()
}

func (b *cappedBuffer) Write(data []byte) (int, error) {
	room := min(len(data), b.limit-len(b.kept))
	b.kept = append(b.kept, data[:room]...)
	b.cut = b.cut || room < len(data)
	if b.cut && b.onOverflow != nil {
		b.onOverflow()
	}
	return len(data), nil
}

func (b *cappedBuffer) String() string { return strings.ToValidUTF8(string(b.kept), "") }

// readLine returns a line that is valid until the next read. Of one over the limit, it keeps only the two ends.
func readLine(in *bufio.Reader) (line []byte, tooLong bool, err error) {
	const end = 512
	for {
		part, err := in.ReadSlice('\n')
		isLast := err != bufio.ErrBufferFull
		if line == nil && isLast { // the usual case, which needs no copy
			return part, false, err
		}
		line = append(line, part...)
		tooLong = tooLong || len(bytes.TrimRight(line, "\r\n")) > maxMessageBytes || len(line) > 2*maxMessageBytes
		if tooLong {
			line = append(line[:end], line[len(line)-end:]...)
		}
		if isLast {
			return line, tooLong, err
		}
	}
}

// newDraft makes a private file beside the one that it is to replace, following any link to that.
func newDraft(path string) (draft *os.File, target string, err error) {
	target, err = filepath.EvalSymlinks(path)
	if err != nil { // it is not there yet
		target = path
	}
	if info, err := os.Stat(target); err == nil && !info.Mode().IsRegular() {
		return nil, "", errFile.because("%s is not a regular file", path)
	}
	draft, err = os.CreateTemp(filepath.Dir(target), "."+filepath.Base(target)+".*")
	if err != nil {
		return nil, "", errFile.because("cannot write %s: %v", path, errors.Unwrap(err))
	}
	return draft, target, nil
}

// replaceFile has fill write a draft, and then replaces the file whole or not at all.
func replaceFile(path string, fill func(draft *os.File) error) error {
	draft, target, err := newDraft(path)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	err = errors.Join(fill(draft), draft.Sync(), draft.Close()) // it is closed whatever has failed
	if _, isFault := errors.AsType[*fault](err); isFault {
		return err
	}
	if err != nil {
		return fileFault(err)
	}
	return fileFault(os.Rename(draft.Name(), target))
}

func writeFile(path string, data []byte, mode fs.FileMode) error {
	return replaceFile(path, func(draft *os.File) error {
		_, err := draft.Write(data)
		return errors.Join(err, draft.Chmod(mode))
	})
}

// writeExport saves JSON that may hold row values. It replaces only JSON of its own kind,
// which has the marker as a key, so that a slip cannot overwrite a store or a config.
// It calls produce only once the file is known to be writable.
func writeExport(path, marker string, produce func(io.Writer) error) error {
	return replaceFile(path, func(draft *os.File) error {
		if holdsSomethingElse(path, marker) {
			return errFile.because("%s exists and holds something else", path).
				advising("Choose another name, or remove that file.")
		}
		out := bufio.NewWriter(draft)
		if err := produce(out); err != nil {
			return err
		}
		return out.Flush()
	})
}

func holdsSomethingElse(path, marker string) bool {
	old, err := os.Open(path)
	if err != nil {
		return false
	}
	defer old.Close()
	start := make([]byte, 200)
	length, _ := old.Read(start)
	return length > 0 && !bytes.Contains(start, []byte(`"`+marker+`"`))
}

// watchedFile notices when a path stops naming the file that was opened. SQLite
// would go on reading and writing the old one, which nobody else can see.
type watchedFile struct {
	path   string
	opened fs.FileInfo
}

func watchFile(path string) (watchedFile, error) {
	info, err := os.Stat(path)
	return watchedFile{path, info}, err
}

func (f watchedFile) replaced() bool {
	now, err := os.Stat(f.path)
	return err != nil || !os.SameFile(f.opened, now)
}
