// The process family runs child processes and shares work between goroutines,
// within limits. It knows nothing of the ledger or the sources.

package main

import (
	"os"
	"strings"
)

// basicVariables are what any program needs in order to start. They hold no secret.
var basicVariables = strings.Fields(`PATH HOME USER LOGNAME LANG LC_ALL LC_CTYPE TZ TMPDIR TEMP TMP SYSTEMROOT SSL_CERT_FILE SSL_CERT_DIR`)

// childEnvironment is an allow-list: the basics, and the named variables that are set.
func childEnvironment(pass ...string) []string {
	env := []string{} // nil would mean "inherit everything"
	for _, name := range uniqueNames(basicVariables, pass) {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}
