package backup

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestParseLineEqualsEncodingJSON(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	side := func() *valueLine {
		value := make([]byte, random.IntN(12))
		for i := range value {
			value[i] = byte(random.Uint32())
		}
		return []*valueLine{nil, {Value: value, ModRevision: 7, Lease: "0"}}[min(1, random.IntN(3))]
	}
	splices := []string{
		`"`, `\`, `\/`, "\r", "=", "A", " ", "}", `{"value":"QQ=="}`, `{"value":"`, `"x":{"value":"QQ=="},`,
		`"before":{"value":"Qg=="},`, `"after":{"value":null},`, `,"value":"Qw=="`, `"after":null,`,
	}
	verdicts := map[bool]int{}
	for range 30000 {
		text, err := json.Marshal(entryLine{Action: Update, Key: splices[random.IntN(len(splices))], Before: side(), After: side()})
		if err != nil {
			t.Fatal(err)
		}
		for range random.IntN(3) {
			at := random.IntN(len(text))
			text = slices.Replace(text, at, at+random.IntN(2), []byte(splices[random.IntN(len(splices))])...)
		}
		var want entryLine
		wantErr := json.Unmarshal(text, &want)
		got, err := parseLine(text)
		if verdicts[err == nil]++; (err == nil) != (wantErr == nil) {
			t.Fatalf("%q gives %v, and encoding/json %v", text, err, wantErr)
		}
		if err == nil && !cmp.Equal(want, got) {
			t.Fatalf("%q (-encoding/json +parseLine):\n%s", text, cmp.Diff(want, got))
		}
	}
	if verdicts[true] < 5000 || verdicts[false] < 5000 {
		t.Errorf("the damage is one-sided: %v", verdicts)
	}
}
