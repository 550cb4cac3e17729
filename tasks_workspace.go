//go:build !minimal

package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	maxSnapshotBytes = 1 << 30
	maxSnapshotFiles = 100_000
)

// workspaceOf keeps a task's folder, or names one at random, so that no two share one, even from different
// queues.
func (s *taskSettings) workspaceOf(t *task) string {
	if filepath.Dir(filepath.Clean(t.Workspace)) == s.workspaces() {
		return t.Workspace
	}
	name := strings.Join(nameWords(t.ID), "-")
	return filepath.Join(s.workspaces(), cmp.Or(name[:min(len(name), 40)], "task")+"-"+randomHex(8))
}

func (s *taskSettings) workspaces() string {
	if rest, inHome := strings.CutPrefix(s.Workspace.Root, "~/"); inHome {
		return filepath.Join(valueOf(os.UserHomeDir()), rest) // checkReady has found that there is one
	}
	root := cmp.Or(s.Workspace.Root, filepath.Join(taskFolder, "workspaces"))
	return filepath.Clean(resolvePath(s.persistence, root))
}

var (
	privateName = lazyPattern(`(?i)^(\.git|node_modules|\.symphifo|\.synapsor|\.dbcli|\.ssh|\.aws|\.gnupg|\.config|` +
		`\.env.*|.*\.env|\.dev\.vars|\.pgpass|\.my\.cnf|\.netrc|\.npmrc|\.pypirc|\.git-credentials|` +
		`.*\.(pem|key|p12|pfx|keystore))$`)
	privateKey   = lazyPattern(`PRIVATE KEY-----(\s|\\[rn])+[\w+/:-]{9}`)
	privateLine  = lazyPattern(`^\s*(export\s+)?\w+=["']?[\w+]+://[^\s:/@]*:[^\s@]+@`)
	privateMarks = []string{
		"SQLite format 3\x00",
		keyFileVersion,
		// These are in exports.
		exportVersion,
		`"schema_version": "` + changeSetVersion,
		`"schema_version": "` + changeSetVersion2,
		`"schema_version": "` + jobVersion,
		`"schema_version": "` + jobVersion2,
		`"schema_version": "` + receiptVersion2, // which holds keys and computed values
		`"schema_version": "` + handlerRequestVersion2,
		`"linearDepth":`,
	}
)

func containsAnyOf(data []byte, texts []string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return bytes.Contains(data, []byte(text)) })
}

// isPrivate judges a file by its start. A document may show what a variable looks like.
func isPrivate(path string, start []byte, marks []string) bool {
	isDocument := strings.HasSuffix(path, ".md") || strings.HasSuffix(path, ".example")
	for line := range bytes.Lines(start) {
		if !isDocument && bytes.Contains(line, []byte("://")) && privateLine().Match(withoutBOM(line)) {
			return true
		}
	}
	return privateKey().Match(start) || containsAnyOf(start, marks)
}

// holdsAny searches a whole file, a window at a time. What cannot be read may hold one.
func holdsAny(file io.ReaderAt, secrets []string) bool {
	const step = 1 << 20
	overlap := 0
	for _, secret := range secrets {
		overlap = max(overlap, len(secret))
	}
	window := make([]byte, step+overlap)
	for offset := int64(0); len(secrets) > 0; offset += step {
		length, err := file.ReadAt(window, offset)
		if containsAnyOf(window[:length], secrets) {
			return true
		}
		if err != nil {
			return err != io.EOF
		}
	}
	return false
}

// snapshot copies the root without the ledger, databases, keys and env files: whatever has such a name, or
// holds such a thing or the value of a credential.
func (s *scheduler) snapshot(to string) error {
	root, err := filepath.EvalSymlinks(s.root)
	if err != nil {
		return err
	}
	filter := &snapshotFilter{secrets: s.secrets, marks: slices.Concat(privateMarks, s.secrets)}
	for _, path := range append([]string{s.stateRoot(), s.workspaces(), s.envFile}, s.databases...) {
		if info, err := os.Stat(path); err == nil { // what is not there cannot be copied
			filter.apart = append(filter.apart, info)
		}
	}
	var leftOut []byte
	err = copyTree(root, to, func(path string, info fs.FileInfo) (bool, error) {
		kept, err := filter.keeps(path, info)
		if !kept {
			leftOut = fmt.Appendln(leftOut, escapeUnseen(path))
		}
		return kept, err
	})
	os.WriteFile(filepath.Join(s.stateRoot(), "left-out.txt"), leftOut, 0o600) // only for a person to look at
	return err
}

type snapshotFilter struct {
	apart          []os.FileInfo
	secrets, marks []string
	files          int
	bytes          int64
}

// keeps must not even open a file that SQLite has open here: closing it would drop this process's locks on it, and
// another would then take itself for the last user, and remove the log.
func (f *snapshotFilter) keeps(path string, info fs.FileInfo) (bool, error) {
	hasPrivateName := privateName().MatchString(info.Name()) && info.Name() != ".env.example"
	isApart := slices.ContainsFunc(f.apart, func(other os.FileInfo) bool { return os.SameFile(info, other) })
	if hasPrivateName || isApart {
		return false, nil
	}
	if !info.Mode().IsRegular() {
		return true, nil
	}
	for _, ofSQLite := range []string{"-wal", "-shm", "-journal"} {
		if strings.HasSuffix(path, ofSQLite) {
			return false, nil
		}
	}
	if harmless, err := f.isHarmless(path, info.Size()); !harmless {
		return false, err
	}
	f.files++
	f.bytes += info.Size()
	if f.files > maxSnapshotFiles || f.bytes > maxSnapshotBytes {
		return false, errTooComplex.saying("the workspace is over the limit of 1 GiB or 100,000 files; " +
			"name a smaller one, or fill it with hooks.after_create")
	}
	return true, nil
}

func (f *snapshotFilter) isHarmless(path string, size int64) (bool, error) {
	file, err := os.Open(path)
	if err != nil {
		return false, ignoring(err, fs.ErrPermission, fs.ErrNotExist)
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, 1<<20))
	if isPrivate(path, start, f.marks) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	isWhole := size <= int64(len(start))
	return isWhole || !holdsAny(file, f.secrets), nil
}

// copyTree copies all that is wanted, or with nil all, and skips what has gone or may not be read.
func copyTree(from, to string, wanted func(path string, info fs.FileInfo) (bool, error)) error {
	return filepath.Walk(from, func(path string, info fs.FileInfo, unreadable error) error {
		name, err := filepath.Rel(from, path)
		if err != nil {
			return err
		}
		keep := true
		switch {
		case name == ".":
			err = unreadable
		case unreadable != nil:
			keep = false
			err = ignoring(unreadable, fs.ErrPermission, fs.ErrNotExist)
		case wanted != nil:
			keep, err = wanted(path, info)
		}
		switch {
		case err != nil:
			return err
		case keep:
			return copyEntry(path, to, name, info)
		case info != nil && info.IsDir():
			return filepath.SkipDir
		}
		return nil
	})
}

// copyEntry copies a folder, a file, or a link that stays inside.
func copyEntry(path, to, name string, info fs.FileInfo) error {
	copied := filepath.Join(to, name)
	switch {
	case info.IsDir():
		return os.MkdirAll(copied, 0o770)
	case info.Mode().IsRegular():
		return copyFile(path, copied, info.Mode()&0o110|0o660)
	case info.Mode()&fs.ModeSymlink == 0:
		return nil
	}
	target, err := os.Readlink(path)
	if err != nil {
		return ignoring(err, fs.ErrNotExist)
	}
	if filepath.IsAbs(target) || !filepath.IsLocal(filepath.Join(filepath.Dir(name), target)) {
		return nil
	}
	return os.Symlink(target, copied)
}

func copyFile(from, to string, mode fs.FileMode) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_CREATE|os.O_EXCL|os.O_WRONLY, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}

// fillWorkspace copies the snapshot, which each scheduler takes anew when it first needs one.
func (s *scheduler) fillWorkspace(dir string) error {
	lock, err := lockFolder(s.stateRoot())
	if err != nil {
		return err
	}
	defer lock.Close()
	source := filepath.Join(s.stateRoot(), "source")
	if _, missing := os.Stat(source); !s.hasSnapshot.Load() || missing != nil {
		if err := s.replaceSnapshot(source); err != nil {
			return err
		}
		s.hasSnapshot.Store(true)
	}
	return copyTree(source, dir, nil)
}

func (s *scheduler) replaceSnapshot(source string) error {
	draft := source + ".new"
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	if err := s.snapshot(draft); err != nil {
		return err
	}
	if err := os.RemoveAll(source); err != nil {
		return err
	}
	return os.Rename(draft, source)
}

// changedFiles names some of what the agents have written.
func changedFiles(t *task) (changed []string) {
	since := valueOf(parseTimestamp(t.PreparedAt)).Time
	filepath.Walk(t.Workspace, func(path string, info fs.FileInfo, err error) error {
		switch {
		case err != nil || len(changed) == 32:
			return filepath.SkipAll
		case info.IsDir() && privateName().MatchString(info.Name()):
			return filepath.SkipDir
		case info.Mode().IsRegular() && info.ModTime().After(since) && !strings.HasPrefix(info.Name(), "symphifo-"):
			name := valueOf(filepath.Rel(t.Workspace, path)) // the walk stays within it
			changed = append(changed, strings.ToValidUTF8(filepath.ToSlash(name), "?"))
		}
		return nil
	})
	return changed
}
