package main

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// newDraft makes a private file beside the one that it is to replace, following any link to that.
func newDraft(path string) (draft *os.File, target string, err error) {
	if target, err = filepath.EvalSymlinks(path); err != nil {
		target = path
	}
	if info, err := os.Stat(target); err == nil && !info.Mode().IsRegular() {
		return nil, "", errFile.because("%s is not a regular file", path)
	}
	if draft, err = os.CreateTemp(filepath.Dir(target), "."+filepath.Base(target)+".*"); err != nil {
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
	if err = errors.Join(fill(draft), draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), target)
	}
	if _, known := errors.AsType[*fault](err); err != nil && !known {
		return fileFault(err)
	}
	return err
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
		if old, err := os.Open(path); err == nil {
			defer old.Close()
			start := make([]byte, 200)
			if length, _ := old.Read(start); length > 0 && !bytes.Contains(start, []byte(`"`+marker+`"`)) {
				return errFile.because("%s exists and holds something else", path).advising("Choose another name, or remove that file.")
			}
		}
		out := bufio.NewWriter(draft)
		return cmp.Or(produce(out), out.Flush())
	})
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
