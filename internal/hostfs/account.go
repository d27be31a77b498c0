package hostfs

import (
	"cmp"
	"os"
	"os/user"
	"strconv"
	"sync"
)

// AccountName names this process's account: who calls and answers are by, unless another is named.
var AccountName = sync.OnceValue(func() string {
	uid := strconv.Itoa(os.Getuid())
	if account, err := user.LookupId(uid); err == nil {
		return account.Username
	}
	return cmp.Or(os.Getenv("USER"), uid)
})
