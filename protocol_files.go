package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
)

// readFile reads a file of at most maxMessageBytes, less a byte order mark.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return readAndClose(file)
}

func readAndClose(file *os.File) ([]byte, error) {
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxMessageBytes+1))
	if err == nil && len(data) > maxMessageBytes {
		err = fmt.Errorf("%s is over the size limit of 4 MiB", file.Name())
	}
	return withoutBOM(data), err
}

func withoutBOM(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\uFEFF")) }

// plainText gives a file as people save it one kind of line end.
func plainText(data []byte) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(withoutBOM(data)))
}

func readJSONFile(path string) (jsonValue, error) {
	data, err := readFile(path)
	if err != nil {
		return jsonValue{}, err
	}
	value, err := parseJSON(data)
	if err != nil {
		return jsonValue{}, fmt.Errorf("%s is not valid JSON: %w", path, err)
	}
	return value, nil
}
