package main

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// An export has one line for each record, in either format. Its last line holds the hash of all before it, and is
// written only once all else has been, so a file that ends with it is whole.

const exportJSONL, exportCSV = "jsonl", "csv"

// csvHeading starts with a byte order mark, without which Excel does not read UTF-8.
const csvHeading = "\ufeffrecord,id,time,tenant,principal,capability,source,table,rows,match," +
	"kind,actor,identity,reason,state,event_id,hash,details\n"

// exportSeal is the details of the last record.
type exportSeal struct {
	Records int    `json:"records"` // but for the first and the last
	Digest  string `json:"ledger_digest"`
	Hash    string `json:"lines_hash"`
}

func (r *auditRecord) line(format string) string {
	if format == exportJSONL {
		return escapeUnseen(string(marshal(r))) + "\n"
	}
	var rows, eventID, details string
	if r.Rows != nil {
		rows = string(marshal(r.Rows))
	}
	if r.EventID != 0 {
		eventID = strconv.FormatInt(r.EventID, 10)
	}
	if r.Details != nil {
		details = string(marshal(r.Details))
	}
	instant := r.Time
	if _, isTime := parseTimestamp(instant); !isTime {
		instant = csvCell(instant)
	}
	return strings.Join([]string{
		r.Record, csvCell(r.ID), instant, csvCell(r.Tenant), csvCell(r.Principal), csvCell(r.Tool), csvCell(r.Source),
		csvCell(r.Table), csvCell(rows), r.Match, csvCell(r.Kind), csvCell(r.Actor), csvCell(r.Identity),
		csvCell(r.Reason), csvCell(r.State), eventID, csvCell(r.Hash), csvCell(details),
	}, ",") + "\n"
}

var (
	// These start with a letter, and a spreadsheet may still take them for a truth value, a date or an amount.
	passesForValue = lazyPattern(`(?i)^(true *|false *|\pL{1,9}[-./ ]*\d[-./,: \d]*)$`)
	// Where the separator of lists is a semicolon, a spreadsheet starts a new cell after each.
	startsCellWithFormula = lazyPattern(`;([\s"]*[-=+@])`)
)

const (
	longestCSVCell = 32_000 // a cell of Excel's holds 32,767 characters
	cutCellMark    = "... (cut: the JSONL export has all of it)"
)

// csvCell keeps text from being run as a formula, or rounded as a number. It puts an apostrophe before any that
// could be, and so before an apostrophe too, which lets a program take exactly one off again.
func csvCell(text string) string {
	if text == "" {
		return ""
	}
	text = escapeUnseen(text)
	if strings.Contains(text, ";") {
		text = startsCellWithFormula().ReplaceAllString(text, `\u003b$1`)
	}
	if len(text) > longestCSVCell {
		text = strings.ToValidUTF8(text[:longestCSVCell], "") + cutCellMark
	}
	first, _ := utf8.DecodeRuneInString(text)
	isPlain := first == '[' || first == '{' || unicode.IsLetter(first) && !passesForValue().MatchString(text)
	if !isPlain {
		text = "'" + text
	}
	return `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
}

func (a *auditor) export(ctx context.Context, store *ledger, format string, out io.Writer) (exportSeal, error) {
	var seal exportSeal
	sum := sha256.New()
	write := func(line string) error {
		io.WriteString(sum, line)
		if _, err := io.WriteString(out, line); err != nil {
			return fileFault(err)
		}
		return nil
	}
	err := store.readHistory(func(h *history) error {
		scope := exportScope{a.filter, formatInstant(h.takenAt), h.lastEvent}
		if err := write(scope.opening(format)); err != nil {
			return err
		}
		digest, err := a.eachRecord(ctx, h, scope, func(record *auditRecord) error {
			seal.Records++
			return write(record.line(format))
		})
		seal.Digest = digest.String()
		return err
	})
	if err != nil {
		return seal, err
	}
	seal.Hash = fmt.Sprintf("sha256:%x", sum.Sum(nil))
	return seal, write(seal.line(format))
}

func (s exportScope) opening(format string) string {
	line := (&auditRecord{Record: recordExport, ID: exportVersion, Time: s.TakenAt, Details: s}).line(format)
	if format == exportCSV {
		return csvHeading + line
	}
	return line
}

func (s exportSeal) line(format string) string {
	return (&auditRecord{Record: recordEnd, Details: s}).line(format)
}

// exportReport is what is known of a file that is whole.
type exportReport struct {
	OK bool `json:"ok"`
	exportScope
	exportSeal
	MatchesLedger bool `json:"matches_ledger"` // false if there was none to ask
	Pruned        int  `json:"reads_since_pruned"`
	// Late counts what the ledger has from just before the snapshot, and the file lacks.
	Late int `json:"late_records"`

	format string
}

func exportFlaw(format string, args ...any) *fault {
	return errTampered.saying("the export does not verify").because(format, args...).
		advising("Export it again. Check a file as it was written, and not as a spreadsheet has saved it.")
}

// checkExport checks that a file is whole and, given a ledger, that it holds just what that ledger did.
func checkExport(ctx context.Context, cfg *config, store *ledger, path string) (exportReport, error) {
	file, err := os.Open(path)
	if err != nil {
		return exportReport{}, fileFault(err)
	}
	defer file.Close()
	report, err := checkWhole(file)
	if err != nil || store == nil {
		return report, err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return report, errFile.because("%s cannot be read twice", path).advising("Save the export to a file first.")
	}
	a, err := newAuditor(cfg, report.Filter)
	if err != nil {
		return report, err
	}
	err = store.readHistory(func(h *history) error { return a.compare(ctx, h, &report, newExportLines(file)) })
	report.MatchesLedger = err == nil
	return report, err
}

// exportLines reads one line ahead. Past the last, that line is empty.
type exportLines struct {
	reader *bufio.Reader
	line   string
	number int
	err    error
}

func newExportLines(file io.Reader) *exportLines {
	lines := &exportLines{reader: bufio.NewReader(file)}
	lines.take()
	return lines
}

func (l *exportLines) take() (line string) {
	line = l.line
	next, err := l.reader.ReadString('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		l.err = fileFault(err)
	}
	l.line = next
	l.number++
	return line
}

// takeOpening also tells the format.
func (l *exportLines) takeOpening() (text, format string) {
	if l.line == csvHeading {
		return l.take() + l.take(), exportCSV
	}
	return l.take(), exportJSONL
}

func checkWhole(file io.Reader) (report exportReport, err error) {
	lines := newExportLines(file)
	opening, format := lines.takeOpening()
	report.format = format
	readDetailsOf(strings.TrimPrefix(opening, csvHeading), format, &report.exportScope)
	if lines.err != nil {
		return report, lines.err
	}
	if report.opening(format) != opening {
		return report, exportFlaw("%s", whyNoOpening(opening))
	}
	sum := sha256.New()
	records := -1
	last := opening
	for ; lines.line != ""; last = lines.take() {
		io.WriteString(sum, last)
		records++
	}
	readDetailsOf(last, format, &report.exportSeal)
	switch {
	case lines.err != nil:
		return report, lines.err
	case report.exportSeal.line(format) != last:
		return report, exportFlaw("it does not end with its last record and one line break: " +
			"it was cut short, added to, or saved again")
	case report.Hash != fmt.Sprintf("sha256:%x", sum.Sum(nil)) || report.Records != records:
		return report, exportFlaw("its lines do not have the hash that its last record gives")
	}
	report.OK = true
	return report, nil
}

// whyNoOpening tells what a shell, an editor or a checkout does to a file from an edit. Its hash is of the very bytes.
func whyNoOpening(line string) string {
	switch {
	case !strings.Contains(strings.ReplaceAll(line, "\x00", ""), "record"):
	case strings.Contains(line, "\x00"):
		return "it was saved again as UTF-16, as by PowerShell's >; write it with --output"
	case strings.Contains(line, "\r"):
		return "it was saved again with other line endings"
	case strings.HasPrefix(line, "\ufeff{"):
		return "it was saved again with a byte order mark"
	}
	return "it does not start as an export does"
}

// readDetailsOf reports no flaw, since its callers write the line again from what it has read, and compare.
func readDetailsOf(line, format string, into any) {
	if format == exportJSONL {
		record, _ := parseJSON([]byte(line))
		_ = record.get("details").decodeInto(into)
		return
	}
	if cells, err := csv.NewReader(strings.NewReader(line)).Read(); err == nil {
		_ = decodeJSON(cells[len(cells)-1], into)
	}
}

// recordInFlight bounds how long before its commit a read or an event gets its time.
const recordInFlight = time.Minute

var idOfExportedRead = lazyPattern(`^(?:\{"record":"read","id":|read,)"(ev_[0-9a-f]+)"`)

// readID is "" unless the next line is a read's.
func (l *exportLines) readID() string {
	found := idOfExportedRead().FindStringSubmatch(l.line)
	if found == nil {
		return ""
	}
	return found[1]
}

// isOnlyARead is all that can be asked of a line whose read has been pruned: that no program would take it for
// anything else, or for a later read than its id says.
func isOnlyARead(line, format string) bool {
	line = strings.TrimSuffix(line, "\n")
	fields := fieldsOfLine(line, format)
	made, isTimed := parseTimestamp(fields["time"])
	isDecision := fields["actor"]+fields["identity"]+fields["reason"]+fields["state"]+fields["event_id"] != ""
	isInTime := isTimed && evidencePrefix(made.Add(-recordInFlight)) < fields["id"]
	return line == escapeUnseen(line) && fields["record"] == recordRead && !isDecision && isInTime
}

// fieldsOfLine gives none unless the line is one well-formed record.
func fieldsOfLine(line, format string) map[string]string {
	fields := map[string]string{}
	if format == exportJSONL {
		record, err := parseJSON([]byte(line))
		if err != nil {
			return nil
		}
		for _, member := range record.items {
			fields[member.name] = member.text
		}
		return fields
	}
	rows, err := csv.NewReader(strings.NewReader(strings.TrimPrefix(csvHeading, "\ufeff") + line)).ReadAll()
	if err != nil || len(rows) != 2 {
		return nil
	}
	for i, name := range rows[0] {
		fields[name] = rows[1][i]
	}
	return fields
}

// checkLastEvent keeps a file from ending the history early, which would hide whatever was decided last.
func (r *exportReport) checkLastEvent(h *history, settledAt string) error {
	settled, err := h.countEventsPast(r.LastEvent, settledAt)
	if err != nil {
		return err
	}
	if settled > 0 {
		return exportFlaw("it stops short of %s that the ledger held by then", plural(settled, "event"))
	}
	r.Late, err = h.countEventsPast(r.LastEvent, r.TakenAt)
	return err
}

// mayBeLate reports whether a read that the file lacks at this line may have been on its way during the snapshot.
// The file's own time is only a claim, so the read that it has next must bear that out.
func (l *exportLines) mayBeLate(read *auditRecord, settledAt string) bool {
	made, _ := parseTimestamp(read.Time)
	next := l.readID()
	return read.Time >= settledAt && next != read.ID && next < evidencePrefix(made.Add(recordInFlight))
}

// compare makes the export again, and holds each line to the file's. The ledger may honestly have lost some reads to
// a prune, and gained some records that were on their way when the snapshot was taken. It counts both.
func (a *auditor) compare(ctx context.Context, h *history, report *exportReport, lines *exportLines) error {
	oldest, err := h.oldestUncited()
	if err != nil {
		return err
	}
	_, keptFrom := recordFilter{}.evidenceRange()
	if oldest != nil {
		keptFrom = oldest.ID
	}
	passPruned := func(before string) {
		for id := lines.readID(); id != "" && id < min(before, keptFrom); id = lines.readID() {
			if !isOnlyARead(lines.line, report.format) {
				return
			}
			lines.take()
			report.Pruned++
		}
	}
	differs := func() error {
		if a.cfg.Capabilities == nil { // and a config decides what a line shows
			return errConfigMissing.saying("there is no config, and without one line %d differs", lines.number).
				advising("Name the one that it was exported with, by --config. " +
					"If there was none, the file or the ledger has been changed.")
		}
		return exportFlaw("line %d is not what the ledger has there", lines.number).
			advising("Check it against the ledger and the config that it was exported with.")
	}
	takenAt, _ := parseTimestamp(report.TakenAt)
	settledAt := formatInstant(takenAt.Add(-recordInFlight))
	if err := report.checkLastEvent(h, settledAt); err != nil {
		return err
	}
	lines.takeOpening()
	digest, err := a.eachRecord(ctx, h, report.exportScope, func(record *auditRecord) error {
		isRead, line := record.Record == recordRead, record.line(report.format)
		if isRead && line != lines.line {
			passPruned(record.ID)
		}
		if line == lines.line {
			lines.take()
			return lines.err
		}
		if !isRead || !lines.mayBeLate(record, settledAt) {
			return differs()
		}
		if record.Time < report.TakenAt || lines.readID() != "" {
			report.Late++
		}
		return nil
	})
	if err != nil {
		return err
	}
	passPruned(keptFrom)
	if lines.line != report.exportSeal.line(report.format) {
		return differs()
	}
	if digest.String() != report.Digest {
		return exportFlaw("the records that its digest covers were changed or removed, or it is another ledger's")
	}
	return nil
}
