package events

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

const formatVersion = 1

type envelope struct {
	Version int    `json:"version"`
	Type    string `json:"type"`
}

// JSON returns the parser for Playloop's own form, which [Marshal] writes.
func JSON() Parser { return ownForm{} }

type ownForm struct{}

func (ownForm) Parse(line []byte) (Event, error) {
	var head envelope
	if err := json.Unmarshal(line, &head); err != nil {
		return nil, fmt.Errorf("not an event in JSON: %w", err)
	}
	if head.Version > formatVersion {
		return nil, fmt.Errorf(
			"the event has format version %d, and this Playloop reads version %d: upgrade it", head.Version, formatVersion,
		)
	}
	switch head.Type {
	case "":
		return nil, errors.New(`the event has no "type"`)
	case "playStarted":
		return decode[PlayStarted](line)
	case "taskStarted":
		return decode[TaskStarted](line)
	case "taskFinished":
		return decode[TaskFinished](line)
	case "output":
		return decode[Output](line)
	case "warning":
		return decode[Warning](line)
	case "summary":
		return decode[Summary](line)
	}
	header, err := decode[Header](line)
	if err != nil {
		return nil, err
	}
	return Unknown{Header: header.Head(), Type: head.Type, Raw: bytes.Clone(line)}, nil
}

func decode[E Event](line []byte) (Event, error) {
	var event E
	if err := json.Unmarshal(line, &event); err != nil {
		return nil, fmt.Errorf("a field of the event is malformed: %w", err)
	}
	return event, nil
}

// Marshal returns an event as one line of JSON, without the line break.
// An [Unknown] comes out as it came in.
func Marshal(event Event) ([]byte, error) {
	var name string
	switch event := event.(type) {
	case PlayStarted:
		name = "playStarted"
	case TaskStarted:
		name = "taskStarted"
	case TaskFinished:
		name = "taskFinished"
	case Output:
		name = "output"
	case Warning:
		name = "warning"
	case Summary:
		name = "summary"
	case Unknown:
		return json.Marshal(event.Raw)
	default:
		return nil, fmt.Errorf("%T has no JSON form", event)
	}
	fields, err := json.Marshal(event)
	if err != nil {
		return nil, err
	}
	// Every type has a field that is never omitted, so the comma is followed by one.
	return fmt.Appendf(nil, `{"version":%d,"type":%q,%s`, formatVersion, name, fields[1:]), nil
}
