package main

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// writeFile replaces a file whole or not at all.
func writeFile(path string, data []byte, mode fs.FileMode) error {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		path = real
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errFile.because("%s is not a regular file", path)
	}
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return errFile.because("cannot write %s: %v", path, errors.Unwrap(err))
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(data)
	if err = errors.Join(err, draft.Chmod(mode), draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		return errFile.because("%v", err)
	}
	return nil
}

// writeExport saves JSON that may hold row values. It replaces only JSON of its own
// kind, which the given key marks, so that a slip cannot overwrite a store or a config.
func writeExport(path string, data []byte, marker string) error {
	if old, err := os.Open(path); err == nil {
		defer old.Close()
		start := make([]byte, 200)
		if length, _ := old.Read(start); length > 0 && !bytes.Contains(start, []byte(`"`+marker+`"`)) {
			return errFile.because("%s exists and holds something else", path).advising("Choose another name, or remove that file.")
		}
	}
	return writeFile(path, data, 0o600)
}
