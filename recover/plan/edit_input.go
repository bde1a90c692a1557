package plan

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcdrescue/internal/recover/bounds"
)

// A JSON patch that copies a field into itself doubles the object at each step. The library has
// only this global setting against that, and the value is the API server's.
func init() { jsonpatch.AccumulatedCopySizeLimit = 3 << 20 }

// YAML is the object as it is handed to an editor.
func (e Edit) YAML() ([]byte, error) {
	text, err := toYAML(e.Before)
	return append([]byte("# This is the object as it is stored. Save it unchanged, or empty, to change nothing.\n"), text...), err
}

// SetYAML takes the edited object. Text that is empty, or only comments, changes nothing.
func (e *Edit) SetYAML(text []byte) error {
	data, err := oneDocument(text)
	if err != nil {
		return fmt.Errorf("the edited file cannot be read: %w", err)
	}
	if data != nil {
		e.After = data
	}
	return nil
}

// Patch applies JSON or YAML: an object as a merge patch (RFC 7386), and a list as a JSON patch (RFC 6902).
func (e *Edit) Patch(text []byte) error {
	data, err := oneDocument(text)
	switch {
	case err != nil:
	case bytes.HasPrefix(data, []byte("{")):
		e.After, err = jsonpatch.MergePatch(e.Before, data)
	case bytes.HasPrefix(data, []byte("[")):
		var steps jsonpatch.Patch
		if steps, err = jsonpatch.DecodePatch(data); err == nil {
			e.After, err = steps.Apply(e.Before)
		}
	default:
		err = errors.New("a patch is an object or a list")
	}
	return err
}

// oneDocument converts YAML or JSON to JSON, and gives nil for text that is only comments. It refuses a second document and a
// repeated key, which would otherwise be dropped silently.
func oneDocument(text []byte) (data []byte, err error) {
	// YAML lets a document start on the line of its ---, and the reader does not.
	text = bytes.TrimPrefix(bytes.TrimPrefix(text, []byte("\ufeff")), []byte("--- "))
	// The reader drops a last line that has no line break and just fills the buffer, so no line may fill it.
	reader := utilyaml.NewYAMLReader(bufio.NewReaderSize(bytes.NewReader(text), len(text)+1))
	for {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return data, nil
		}
		if err == nil {
			err = bounds.CheckAliases(document)
		}
		if err == nil {
			document, err = yaml.YAMLToJSONStrict(document)
		}
		switch {
		case err != nil:
			return nil, err
		case string(document) == "null":
		case data != nil:
			return nil, errors.New("it holds more than one document")
		default:
			data = document
		}
	}
}
