package ansible

// ExpireHeadStart lets the wait for the first run end now.
func ExpireHeadStart(p *Project) { p.headStart.expiry.Reset(0) }
