package main

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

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
