package events_test

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/playloop-io/playloop/events"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}

func readAll(r io.Reader, parser events.Parser) (all []events.Event, errs []error) {
	for event, err := range events.Read(r, parser) {
		if err != nil {
			errs = append(errs, err)
		} else {
			all = append(all, event)
		}
	}
	return all, errs
}

// testdata/v1.jsonl is a promise: every later version must read it like this.
func TestStoredFormIsReadAndWritten(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	lines, run := strings.Split(strings.TrimSpace(string(stored)), "\n"), events.Header{Run: "r1"}
	want := []events.Event{
		events.PlayStarted{Header: events.Header{Run: "r1", Time: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)}, Name: "site"},
		events.TaskStarted{Header: run, Task: events.Task{Name: "Publish", Module: "k8s", File: "roles/site/tasks/main.yml", Line: 3}},
		events.TaskFinished{Header: run, Task: events.Task{Name: "Publish"}, Host: "localhost", Outcome: events.Failed, Item: "b", Message: "no", Duration: 1500 * time.Millisecond},
		events.Output{Stream: "stderr", Text: "größe"},
		events.Warning{Message: "careful"},
		events.Summary{Hosts: map[string]events.Counts{"localhost": {OK: 1, Changed: 2, Skipped: 3, Ignored: 4, Rescued: 5, Failed: 6, Unreachable: 7}}},
		events.Unknown{Type: "fromTheFuture", Raw: []byte(lines[6])},
	}
	for name, content := range map[string]string{
		"clean":            string(stored),
		"saved on Windows": "\uFEFF" + strings.Join(lines, "\r\n\r\n"),
	} {
		got, errs := readAll(iotest.OneByteReader(strings.NewReader(content)), events.JSON())
		if diff := cmp.Diff(want, got); diff != "" || errs != nil {
			t.Errorf("%s: %v\n%s", name, errs, diff)
		}
	}
	for i, event := range want {
		if line, err := events.Marshal(event); string(line) != lines[i] {
			t.Errorf("%T is written as %s (%v)", event, line, err)
		}
	}
}

func TestReadingGoesOnAfterABadLine(t *testing.T) {
	const good = `{"type":"warning","message":"m"}`
	input := strings.Join([]string{good, "nonsense", `{"type":"output","text":7}`, strings.Repeat("x", 17<<20), `{"version":2,"type":"warning"}`, `{}`, good}, "\n")
	got, errs := readAll(io.MultiReader(strings.NewReader(input+"\n"), iotest.ErrReader(io.ErrClosedPipe)), events.JSON())
	if len(got) != 2 || len(errs) != 6 || !errors.Is(errs[5], io.ErrClosedPipe) {
		t.Fatalf("got %d events and the errors %v", len(got), errs)
	}
	for i, want := range []string{"not an event", "malformed", "limit of 16 MiB", "version 2", `no "type"`} {
		if bad, ok := errors.AsType[*events.LineError](errs[i]); !ok || bad.Line != i+2 || !strings.Contains(bad.Error(), want) {
			t.Errorf("want line %d with %q, got %v", i+2, want, errs[i])
		}
	}
}

const jobEvents = `{"event":"playbook_on_play_start","runner_ident":"7","created":"2019-09-20T17:00:40.201574","event_data":{"play":"all"}}
{"event":"playbook_on_task_start","created":"2024-03-01T10:00:00+00:00","event_data":{"task":"T","task_action":"ping","task_path":"/p/site.yml:12"}}
{"event":"runner_on_ok","event_data":{"task":"T","host":"h","duration":0.25,"ignore_errors":null,"res":{"changed":true,"msg":"private"}}}
{"event":"runner_on_ok","event_data":{"task":"D","task_action":"ansible.builtin.debug","res":{"msg":["a",1]}}}
{"event":"runner_on_failed","event_data":{"ignore_errors":true,"res":{"censored":"hidden"}}}
{"event":"runner_on_failed","event_data":{"res":{"msg":"One or more items failed","results":[{"item":"a"},{"failed":true,"item":"b","msg":"bad b"}]}}}
{"event":"runner_on_unreachable","event_data":{"res":{"msg":"refused"}}}
{"event":"runner_on_skipped","event_data":{}}
{"event":"playbook_on_stats","event_data":{"ok":{"h":2},"dark":{"g":1},"failures":{},"processed":{"h":1,"g":1},"artifact_data":{}}}
{"event":"error","stdout":"ERROR! no"}
{"event":"runner_on_start"}`

func TestAnsibleRunnerJobEvents(t *testing.T) {
	want := []events.Event{
		events.PlayStarted{Header: events.Header{Run: "7", Time: time.Date(2019, 9, 20, 17, 0, 40, 201574000, time.UTC)}, Name: "all"},
		events.TaskStarted{Header: events.Header{Time: time.Date(2024, 3, 1, 10, 0, 0, 0, time.UTC)}, Task: events.Task{Name: "T", Module: "ping", File: "/p/site.yml", Line: 12}},
		events.TaskFinished{Task: events.Task{Name: "T"}, Host: "h", Outcome: events.Changed, Duration: 250 * time.Millisecond},
		events.TaskFinished{Task: events.Task{Name: "D", Module: "ansible.builtin.debug"}, Outcome: events.OK, Message: `["a",1]`},
		events.TaskFinished{Outcome: events.Ignored, Message: "hidden"},
		events.TaskFinished{Outcome: events.Failed, Item: "b", Message: "bad b"},
		events.TaskFinished{Outcome: events.Unreachable, Message: "refused"},
		events.TaskFinished{Outcome: events.Skipped},
		events.Summary{Hosts: map[string]events.Counts{"h": {OK: 2}, "g": {Unreachable: 1}}},
		events.Output{Stream: "stderr", Text: "ERROR! no"},
		events.Unknown{Type: "runner_on_start", Raw: []byte(`{"event":"runner_on_start"}`)},
	}
	got, errs := readAll(strings.NewReader(jobEvents), events.AnsibleRunner())
	if diff := cmp.Diff(want, got); diff != "" || errs != nil {
		t.Errorf("%v\n%s", errs, diff)
	}
}

func TestAnyEventSurvivesTheRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := func() string { return rapid.String().Draw(t, "text") }
		task := events.Task{Name: text(), Module: text(), File: text(), Line: rapid.Int().Draw(t, "line")}
		want := []events.Event{
			events.TaskFinished{Header: events.Header{Run: text()}, Task: task, Message: text(), Duration: time.Duration(rapid.Int64().Draw(t, "took"))},
			events.Output{Text: text()}, events.TaskStarted{Task: task}, events.PlayStarted{Name: text()},
		}
		var stream bytes.Buffer
		for _, event := range want {
			line, _ := events.Marshal(event)
			stream.Write(append(line, '\n'))
		}
		if got, errs := readAll(&stream, events.JSON()); !cmp.Equal(want, got) {
			t.Fatal(errs, cmp.Diff(want, got))
		}
	})
}

func TestAnyCutJobEventIsAnErrorAndSparesTheNext(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		line := rapid.SampledFrom(strings.Split(jobEvents, "\n")).Draw(t, "line")
		cut := line[:rapid.IntRange(1, len(line)-1).Draw(t, "at")]
		if got, errs := readAll(strings.NewReader(cut+"\n"+line), events.AnsibleRunner()); len(got) != 1 || len(errs) != 1 {
			t.Fatal(got, errs)
		}
	})
}

func FuzzJSON(f *testing.F) {
	stored, _ := os.ReadFile("testdata/v1.jsonl")
	fuzzParser(f, events.JSON(), string(stored))
}

func FuzzAnsibleRunner(f *testing.F) { fuzzParser(f, events.AnsibleRunner(), jobEvents) }

func fuzzParser(f *testing.F, parser events.Parser, seeds string) {
	for line := range strings.Lines(seeds) {
		f.Add([]byte(line))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		event, err := parser.Parse(line)
		if (event == nil) == (err == nil) {
			t.Fatalf("got %v with the error %v", event, err)
		}
		if written, err := events.Marshal(event); err == nil && bytes.ContainsRune(written, '\n') {
			t.Fatalf("%q is not one line", written)
		}
	})
}
