//go:build !minimal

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
	"slices"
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
func saveFiles(files []plannedFile) (written []string, err error) {
	saver := fileSaver{written: []string{}}
	for _, file := range files {
		if err := saver.save(file); err != nil {
			saver.rollBack()
			return nil, errFile.saying("nothing was written").because("%s", asFault(err).detail)
		}
	}
	return saver.written, nil
}

// fileSaver remembers how to undo each thing that it does.
type fileSaver struct {
	written []string
	undo    []func()
}

// save keeps a file's mode. A backup is private, since the file may hold someone's secrets.
func (s *fileSaver) save(file plannedFile) error {
	info, err := os.Stat(file.path)
	if errors.Is(err, fs.ErrNotExist) {
		return s.create(file.path, file.data, 0o644)
	}
	if err != nil {
		return err
	}
	old, err := os.ReadFile(file.path)
	if err != nil {
		return err
	}
	if bytes.Equal(old, file.data) {
		return nil
	}
	if file.backUp {
		backup := file.path + ".bak." + time.Now().UTC().Format("20060102T150405.000000Z")
		if err := s.create(backup, old, 0o600); err != nil {
			return err
		}
	}
	s.written = append(s.written, file.path)
	s.undo = append(s.undo, func() { writeFile(file.path, old, info.Mode()) })
	return writeFile(file.path, file.data, info.Mode())
}

func (s *fileSaver) create(path string, data []byte, mode fs.FileMode) error {
	if err := s.ensureFolder(filepath.Dir(path)); err != nil {
		return err
	}
	if err := writeFile(path, data, mode); err != nil {
		return err
	}
	s.written = append(s.written, path)
	s.undo = append(s.undo, func() { os.Remove(path) })
	return nil
}

func (s *fileSaver) ensureFolder(path string) error {
	if !isMissingPath(path) {
		return nil
	}
	if err := s.ensureFolder(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil {
		return err
	}
	s.undo = append(s.undo, func() { os.Remove(path) })
	return nil
}

func (s *fileSaver) rollBack() {
	for _, undo := range slices.Backward(s.undo) {
		undo()
	}
}

func isMissingPath(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}
