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

const maxSnapshotBytes, maxSnapshotFiles = 1 << 30, 100_000

// workspaceOf keeps a task's folder, or names one at random, so that no two share one, even from different queues.
func (s *taskSettings) workspaceOf(t *task) string {
	if filepath.Dir(filepath.Clean(t.Workspace)) == s.workspaces() {
		return t.Workspace
	}
	name := strings.Join(nameWords(t.ID), "-")
	return filepath.Join(s.workspaces(), cmp.Or(name[:min(len(name), 40)], "task")+"-"+randomHex(8))
}

func (s *taskSettings) workspaces() string {
	if rest, inHome := strings.CutPrefix(s.Workspace.Root, "~/"); inHome {
		return filepath.Join(valueOf(os.UserHomeDir()), rest)
	}
	return filepath.Clean(resolvePath(s.persistence, cmp.Or(s.Workspace.Root, filepath.Join(taskFolder, "workspaces"))))
}

var (
	privateName = lazyPattern(`(?i)^(\.git|node_modules|\.symphifo|\.synapsor|\.dbcli|\.ssh|\.aws|\.gnupg|\.config|\.env.*|.*\.env|\.dev\.vars|\.pgpass|\.my\.cnf|\.netrc|\.npmrc|\.pypirc|\.git-credentials|` +
		`.*\.(pem|key|p12|pfx|keystore))$`)
	privateMarks = []string{"SQLite format 3\x00", keyFileVersion, `"schema_version": "` + changeSetVersion, `"schema_version": "` + jobVersion, `"linearDepth":`} // the last three are exports
	privateKey   = lazyPattern(`PRIVATE KEY-----(\s|\\[rn])+[\w+/:-]{9}`)
	privateLine  = lazyPattern(`^\s*(export\s+)?\w+=["']?[\w+]+://[^\s:/@]*:[^\s@]+@`)
)

// isPrivate judges a file by its start. A document may show what a variable looks like.
func isPrivate(path string, start []byte, marks []string) bool {
	isDocument := strings.HasSuffix(path, ".md") || strings.HasSuffix(path, ".example")
	for line := range bytes.Lines(start) {
		if !isDocument && bytes.Contains(line, []byte("://")) && privateLine().Match(withoutBOM(line)) {
			return true
		}
	}
	return privateKey().Match(start) || slices.ContainsFunc(marks, func(mark string) bool { return bytes.Contains(start, []byte(mark)) })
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
		if slices.ContainsFunc(secrets, func(secret string) bool { return bytes.Contains(window[:length], []byte(secret)) }) {
			return true
		}
		if err != nil {
			return err != io.EOF
		}
	}
	return false
}

// snapshot copies the root without the ledger, databases, keys and env files: whatever has such a name, or
// holds such a thing or the value of a credential. It must not even open a file that SQLite has open here: closing
// it would drop this process's locks on it, and another would then take itself for the last user, and remove the log.
func (s *scheduler) snapshot(to string) error {
	var apart []os.FileInfo
	for _, path := range append([]string{s.stateRoot(), s.workspaces(), s.envFile}, s.databases...) {
		apart = append(apart, valueOf(os.Stat(path)))
	}
	marks, files, size := slices.Concat(privateMarks, s.secrets), 0, int64(0)
	var leftOut []byte
	defer func() { os.WriteFile(filepath.Join(s.stateRoot(), "left-out.txt"), leftOut, 0o600) }()
	return copyTree(valueOf(filepath.EvalSymlinks(s.root)), to, func(path string, info fs.FileInfo) (kept bool, err error) {
		defer func() {
			if !kept {
				leftOut = fmt.Appendln(leftOut, escapeUnseen(path))
			}
		}()
		if privateName().MatchString(info.Name()) && info.Name() != ".env.example" || slices.ContainsFunc(apart, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			return false, nil
		} else if !info.Mode().IsRegular() {
			return true, nil
		} else if slices.ContainsFunc([]string{"-wal", "-shm", "-journal"}, func(end string) bool { return strings.HasSuffix(path, end) }) {
			return false, nil
		}
		file, err := os.Open(path)
		if err != nil {
			return false, ignoring(err, fs.ErrPermission, fs.ErrNotExist)
		}
		defer file.Close()
		start, err := io.ReadAll(io.LimitReader(file, 1<<20))
		if isPrivate(path, start, marks) {
			return false, nil
		} else if err == nil && info.Size() > int64(len(start)) && holdsAny(file, s.secrets) {
			return false, nil
		} else if files, size = files+1, size+info.Size(); files > maxSnapshotFiles || size > maxSnapshotBytes {
			return false, errTooComplex.saying("the workspace is over the limit of 1 GiB or 100,000 files; name a smaller one, or fill it with hooks.after_create")
		}
		return true, err
	})
}

// copyTree copies folders, files, and the links that stay inside.
func copyTree(from, to string, wanted func(path string, info fs.FileInfo) (bool, error)) error {
	return filepath.Walk(from, func(path string, info fs.FileInfo, err error) error {
		name := valueOf(filepath.Rel(from, path))
		keep := err == nil
		if err != nil && (name == "." || !errors.Is(err, fs.ErrPermission) && !errors.Is(err, fs.ErrNotExist)) {
			return err
		} else if keep && name != "." && wanted != nil {
			if keep, err = wanted(path, info); err != nil {
				return err
			}
		}
		switch copied := filepath.Join(to, name); {
		case !keep && info != nil && info.IsDir():
			return filepath.SkipDir
		case !keep:
		case info.IsDir():
			return os.MkdirAll(copied, 0o770)
		case info.Mode().IsRegular():
			return copyFile(path, copied, info.Mode()&0o110|0o660)
		case info.Mode()&fs.ModeSymlink != 0:
			if target, _ := os.Readlink(path); !filepath.IsAbs(target) && filepath.IsLocal(filepath.Join(filepath.Dir(name), target)) {
				return os.Symlink(target, copied)
			}
		}
		return nil
	})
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
		draft := source + ".new"
		if err := cmp.Or(os.RemoveAll(draft), s.snapshot(draft), os.RemoveAll(source)); err != nil {
			return err
		} else if err := os.Rename(draft, source); err != nil {
			return err
		}
		s.hasSnapshot.Store(true)
	}
	return copyTree(source, dir, nil)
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
			changed = append(changed, strings.ToValidUTF8(filepath.ToSlash(valueOf(filepath.Rel(t.Workspace, path))), "?"))
		}
		return nil
	})
	return changed
}
