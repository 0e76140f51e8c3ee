// Package previews keeps a preview from running through a session that writes for real.
package previews

import (
	"errors"
	"strings"

	"k8s.io/client-go/rest"
)

// TokenPrefix begins the token of a session that is a dry run. It shows through any middleware that wraps the session.
const TokenPrefix = "dry-run."

// IsHarmless reports a Cluster that is known to let no write through. It may be nil.
func IsHarmless(cluster interface{ Config() (*rest.Config, error) }) bool {
	if cluster == nil {
		return false
	}
	config, err := cluster.Config()
	return err == nil && strings.HasPrefix(config.BearerToken, TokenPrefix)
}

// Check takes the Preview and the Cluster of a request. Only a gateway's session can say whether it is a dry run.
func Check(preview bool, cluster any) error {
	session, canTell := cluster.(interface{ IsDryRun() bool })
	if preview && canTell && !session.IsDryRun() {
		return errors.New("the request is a preview, but its session would write for real: " +
			"open the session with gateway.SessionOptions{DryRun: true}")
	}
	return nil
}
