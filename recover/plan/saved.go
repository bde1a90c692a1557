package plan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// Version 2 adds the request as data, and takes the digest with the keys of each JSON object sorted.
const savedVersion = 2

// ErrAltered means that a saved plan is not the one that its digest stands for.
var ErrAltered = errors.New("the saved plan has been altered")

// savedFile is the format of a saved plan. docs/formats.md describes it.
type savedFile struct {
	Version int             `json:"version"`
	Digest  string          `json:"digest"`
	Plan    json.RawMessage `json:"plan"`
}

// Saved is an approved plan as it was written to a file.
type Saved struct {
	Approved
	// Digest is the SHA-256 of the plan's content, however its JSON is laid out. Whoever approves the plan quotes it.
	Digest string
}

// Encode gives the content of a plan's file, and its digest.
func (a *Approved) Encode() (content []byte, digest string, err error) {
	for _, key := range a.Keys {
		if !utf8.ValidString(key.Key) {
			return nil, "", fmt.Errorf("the key %q is not UTF-8, which a saved plan cannot hold", key.Key)
		}
	}
	body, err := json.Marshal(a)
	if err != nil {
		return nil, "", err
	}
	if digest, err = sortedDigest(body); err != nil {
		return nil, "", err
	}
	content, err = json.MarshalIndent(savedFile{savedVersion, digest, body}, "", "  ")
	return append(content, '\n'), digest, err
}

// sortedDigest is the digest of a plan of version 2: that of its JSON as Go writes it, with sorted keys and no white space.
func sortedDigest(body []byte) (string, error) {
	var content map[string]any
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if err := decoder.Decode(&content); err != nil {
		return "", err
	}
	sorted, err := json.Marshal(content)
	return hash(sorted), err
}

// digests gives those that a plan may carry. They are taken of the plan as it was read, so the order of its keys does not count,
// and a key that is repeated cannot hide anything.
func (f savedFile) digests(read *Approved) ([]string, error) {
	body, err := json.Marshal(read)
	if err != nil {
		return nil, err
	}
	if f.Version > 1 {
		digest, err := sortedDigest(body)
		return []string{digest}, err
	}
	// Version 1 took the keys as they came in the file. Unless they have been sorted since, that is the order of Approved's fields.
	var asWritten bytes.Buffer
	err = json.Compact(&asWritten, f.Plan)
	return []string{hash(body), hash(asWritten.Bytes())}, err
}

// Decode reads the content of a plan's file, and checks it against the digest that it carries.
func Decode(content []byte) (*Saved, error) {
	var file savedFile
	err := json.Unmarshal(bytes.TrimPrefix(content, []byte("\ufeff")), &file)
	switch {
	case err != nil:
		return nil, fmt.Errorf("it is not a saved plan: %w", err)
	case file.Version > savedVersion:
		return nil, fmt.Errorf("it has format version %d, and this build reads version %d: use a newer etcdrescue", file.Version, savedVersion)
	case file.Version < 1 || file.Plan == nil:
		return nil, errors.New("it is not a saved plan, as --plan-out writes one")
	}
	saved := &Saved{Digest: file.Digest}
	// A field that this build would ignore might be one that limits the plan.
	decoder := json.NewDecoder(bytes.NewReader(file.Plan))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&saved.Approved); err != nil {
		return nil, fmt.Errorf("%w, or is not one that this build can read: %w", ErrAltered, err)
	}
	digests, err := file.digests(&saved.Approved)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(digests, file.Digest) {
		return nil, fmt.Errorf("%w: its content does not match the digest that it carries", ErrAltered)
	}
	if file.Version == 1 {
		saved.Request, err = MigrateCommand(saved.Command)
	} else {
		err = saved.Request.Validate()
	}
	if err != nil {
		return nil, err
	}
	saved.Command = saved.Request.Words()
	return saved, nil
}
