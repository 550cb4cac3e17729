// The setup family gets a user from nothing to a working config. It writes local
// files, and writes to no database but the demo's own.

package main

import (
	"bytes"
	"embed"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

//go:embed fixtures/demo fixtures/recipes fixtures/audit fixtures/queries fixtures/benchmark/generic-server.json
var fixtureFiles embed.FS

func fixture(name string) []byte {
	data, err := fixtureFiles.ReadFile("fixtures/" + name)
	if err != nil {
		panic(err)
	}
	return data
}

type plannedFile struct {
	path   string
	data   []byte
	backUp bool // keep a dated copy of what it replaces
}

// saveFiles writes all of the files or, undoing its own work, none. It returns those that changed.
// A file keeps its mode, and a backup is private, since the file may hold someone's secrets.
func saveFiles(files []plannedFile) (written []string, err error) {
	var undo []func()
	written = []string{}
	defer func() {
		for i := len(undo) - 1; i >= 0 && err != nil; i-- {
			undo[i]()
		}
	}()
	var create func(path string, data []byte, mode fs.FileMode) error
	create = func(path string, data []byte, mode fs.FileMode) (err error) {
		if _, missing := os.Stat(filepath.Dir(path)); errors.Is(missing, fs.ErrNotExist) {
			err = create(filepath.Dir(path), nil, fs.ModeDir|0o700)
		}
		if err == nil && mode.IsDir() {
			err = os.Mkdir(path, mode.Perm())
		} else if err == nil {
			err, written = writeFile(path, data, mode), append(written, path)
		}
		if err == nil {
			undo = append(undo, func() { os.Remove(path) })
		}
		return err
	}
	for _, file := range files {
		info, missing := os.Stat(file.path)
		old, unreadable := os.ReadFile(file.path)
		switch {
		case errors.Is(missing, fs.ErrNotExist):
			err = create(file.path, file.data, 0o644)
		case unreadable != nil:
			err = unreadable
		case !bytes.Equal(old, file.data):
			if file.backUp {
				err = create(file.path+".bak."+time.Now().UTC().Format("20060102T150405.000000Z"), old, 0o600)
			}
			if err == nil {
				err, written = writeFile(file.path, file.data, info.Mode()), append(written, file.path)
				undo = append(undo, func() { writeFile(file.path, old, info.Mode()) })
			}
		}
		if err != nil {
			return nil, errFile.saying("nothing was written").because("%s", asFault(err).detail)
		}
	}
	return written, nil
}
