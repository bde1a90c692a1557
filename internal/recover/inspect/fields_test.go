package inspect

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/fieldpath"
)

var awkwardNames = []string{"a", "b", "app.yaml", "with space", `"]`, "[0]", "ü\n", "", "x=y"}

func randomFields(random *rand.Rand, depth int) map[string]any {
	fields := map[string]any{}
	for range 1 + random.IntN(5) {
		name := awkwardNames[random.IntN(len(awkwardNames))]
		switch kind := random.IntN(5); {
		case depth == 0 || kind == 0:
			fields[name] = int64(random.IntN(3))
		case kind == 1:
			fields[name] = []any{"x", "y", "z"}[:1+random.IntN(3)]
		case kind == 2:
			fields[name] = randomFields(random, depth-1)
		default:
			items := []any{randomFields(random, depth-1)}
			for _, label := range []string{"one", "a.b/c", "v[1]x"} {
				if item := randomFields(random, depth-1); random.IntN(3) > 0 {
					if kind == 3 {
						item["name"] = label
					}
					items = append(items, item)
				}
			}
			if kind == 3 && len(items) > 1 {
				items = items[1:]
			}
			fields[name] = items
		}
	}
	return fields
}

// Whatever diff prints, restore --field must read: all the paths together give the old object, and one alone changes no other.
func TestEveryPrintedPathRestoresItsField(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		old, now := randomFields(random, 3), randomFields(random, 3)
		differing := appendFields(nil, nil, now, old)
		var paths []fieldpath.Path
		for _, field := range differing {
			path, err := fieldpath.Parse(field.Path)
			if err != nil || !reflect.DeepEqual(path, field.steps) {
				t.Fatalf("seed %d: %s is read as %v, %v", seed, field.Path, path, err)
			}
			paths = append(paths, path)
		}
		restored, err := fieldpath.Transfer(now, old, paths)
		// A list's order is printed only once its items are the same.
		left := slices.DeleteFunc(appendFields(nil, nil, restored, old), func(f Field) bool { return strings.HasSuffix(f.Path, fieldpath.OrderSuffix) })
		if err != nil || len(left) > 0 {
			t.Fatalf("seed %d: %v, and these still differ: %v", seed, err, left)
		}
		// Positions shift, and a map that is left empty differs as a whole.
		if len(differing) == 0 || strings.Contains(differing[0].Path, "[") || differing[0].New == nil {
			continue
		}
		restored, err = fieldpath.Transfer(now, old, paths[:1])
		if changed := appendFields(nil, nil, now, restored); err != nil || len(changed) != 1 || changed[0].Path != differing[0].Path {
			t.Fatalf("seed %d: restoring %s changes %v, %v", seed, differing[0].Path, changed, err)
		}
	}
}
