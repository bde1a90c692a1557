package terminal

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

func TestWrappedCommandsMeanTheSameToAShell(t *testing.T) {
	words := slices.Repeat([]string{"plain", "two  spaces", "it's", `back\`, "$(false) `false` *", "\x1b[2J \n", "", "\xff", "世界", "~"}, 4)
	lines := Screen{Width: 60}.WrapCommand("    ", `printf '%s\0' `+shell.Join(words...))
	output, err := exec.Command("bash", "-c", strings.Join(lines, "\n")).Output()
	if want := strings.Join(words, "\x00") + "\x00"; err != nil || string(output) != want || len(lines) < 3 {
		t.Fatalf("%s\ngives %q, %v", strings.Join(lines, "\n"), output, err)
	}
}
