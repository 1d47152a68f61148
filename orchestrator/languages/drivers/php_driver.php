<?php
// Runs a PHP harness. Arguments: the view, and the path of the generated program in it.
final class NyxDriver
{
    private const ERRORS = [
        'Permission denied' => 'EACCES', 'Operation not permitted' => 'EPERM', 'Read-only file system' => 'EROFS',
        'Network is unreachable' => 'ENETUNREACH', 'No space left on device' => 'ENOSPC',
        'Too many open files' => 'EMFILE',
    ];
    private static $notes;
    private static $pid;
    // Set while `invoke` runs.
    private static $teardown;
    public static $hasReturned = false;

    public static function start(string $view, string $program): string
    {
        self::$notes = fopen(__DIR__ . '/notes', 'a');
        self::$pid = getmypid();
        self::note('version', PHP_VERSION);
        self::note('interpreter', PHP_BINARY);
        set_include_path($view . PATH_SEPARATOR . get_include_path());
        $GLOBALS['_nyx_pay'] = file_get_contents(__DIR__ . '/payload');
        $GLOBALS['argv'] = $_SERVER['argv'] = ["$view/$program"];
        $GLOBALS['argc'] = $_SERVER['argc'] = 1;
        // For an `exit` or a fatal error, which nothing can catch.
        register_shutdown_function([self::class, 'finish']);
        return "$view/$program";
    }

    // The generated program calls this between `setup` and `invoke`.
    public static function begin(string $teardown): void
    {
        self::$teardown = $teardown;
        self::note('began');
    }

    public static function fail(Throwable $error): void
    {
        fwrite(STDERR, "Uncaught $error\n");
        if (self::$teardown) {
            $names = array_merge([get_class($error)], class_parents($error), class_implements($error));
            $bare = preg_replace('/.*\\\\/', '', $names);
            self::note('raised', implode(' ', array_unique(array_merge(array_values($names), array_values($bare)))));
            self::note('message', $error->getMessage());
            // Libraries wrap the error that the system gave them, which PHP tells only in words.
            for (; $error; $error = $error->getPrevious()) {
                foreach (self::ERRORS as $words => $name) {
                    if (strpos($error->getMessage(), ": $words") !== false) {
                        self::note('errno', $name);
                    }
                }
            }
        }
        exit(255);
    }

    public static function finish(): void
    {
        [$teardown, self::$teardown] = [self::$teardown, null];
        if (!$teardown || getmypid() !== self::$pid) {
            return;
        }
        self::note('stopped');
        // `die("why")` is how PHP code gives up, yet it exits 0 and cannot be told from `exit`.
        if (!self::$hasReturned) {
            self::note('abrupt');
        }
        self::keepEvidence();
        // PHP does not tell the exit code that `invoke` earned. So this stands unless `teardown` returns.
        self::note('unrun', 'its `teardown` failed');
        $teardown();
        self::note('unrun');
    }

    // Copy the files that conditions look for, since `teardown` may tidy them away.
    private static function keepEvidence(): void
    {
        clearstatcache(true);
        $paths = is_file(__DIR__ . '/keep') ? file(__DIR__ . '/keep', FILE_IGNORE_NEW_LINES) : [];
        foreach ($paths as $number => $path) {
            for ($folder = dirname($path); !is_dir($folder); $folder = dirname($folder));
            $isReached = realpath($folder) === $folder && file_exists("$folder/.") && is_readable($folder);
            if (!$isReached || (is_file($path) && !is_link($path) && !@copy($path, __DIR__ . "/kept-$number"))) {
                self::note('unkept', (string) $number);
            }
        }
    }

    // Cut between words: half of a secret could no longer be redacted.
    private static function note(string $key, string $text = ''): void
    {
        $line = substr(preg_replace('/[ \t-\r]+/', ' ', "$key $text "), 0, 1000);
        if (getmypid() === self::$pid) {
            fwrite(self::$notes, substr($line, 0, strrpos($line, ' ')) . "\n");
        }
    }
}

try {
    require NyxDriver::start($argv[1], $argv[2]);
    NyxDriver::$hasReturned = true;
} catch (Throwable $_nyx_error) {
    NyxDriver::fail($_nyx_error);
}
