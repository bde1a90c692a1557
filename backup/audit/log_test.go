package audit

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/backup/durable"
)

func sampleLog(t testing.TB) (content, head []byte) {
	dir := t.TempDir()
	log, err := Read(dir)
	for _, r := range []Record{
		{Event: Intent, Operation: "a", Reason: `a trap ,"hash":"0"}` + "\n"},
		{Event: Outcome, Operation: "a", Status: Done, Applied: 1},
		{Event: Intent, Operation: "b", Command: []string{"undo", "a"}},
	} {
		if err == nil {
			err = log.Append(durable.OS{}, r)
		}
	}
	if err == nil {
		content, err = os.ReadFile(filepath.Join(dir, logName))
	}
	if err == nil {
		head, err = os.ReadFile(filepath.Join(dir, headName))
	}
	if err != nil {
		t.Fatal(err)
	}
	return content, head
}

// FuzzAlterationsShow splices the log. Either that is reported, or every record is still as it was.
func FuzzAlterationsShow(f *testing.F) {
	content, head := sampleLog(f)
	original, err := parse(content, head)
	if err != nil || len(original.Damage) > 0 || len(original.Records) != 3 {
		f.Fatalf("%+v, %v", original, err)
	}
	for at := range len(content) / 7 {
		f.Add(uint(7*at), uint(at%3), []byte("1\n")[:at%2+1])
	}
	f.Fuzz(func(t *testing.T, at, cut uint, insert []byte) {
		at %= uint(len(content) + 1)
		altered := bytes.Join([][]byte{content[:at], insert, content[at+min(cut, uint(len(content))-at):]}, nil)
		log, err := parse(altered, head)
		if err != nil {
			t.Fatal(err)
		}
		if log.Operations(); len(log.Damage) == 0 && !reflect.DeepEqual(log.Records, original.Records) {
			t.Fatalf("this passes for whole:\n%s", altered)
		}
	})
}

func TestANewerLogIsNotTakenForDamage(t *testing.T) {
	line, err := (&Record{Version: formatVersion + 1, Sequence: 1}).seal()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := parse(line, nil); err == nil || !strings.Contains(err.Error(), "use a newer etcdrescue") {
		t.Fatal(err)
	}
}
