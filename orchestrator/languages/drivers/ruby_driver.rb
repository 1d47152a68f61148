# Runs a Ruby harness. Arguments: "text" or "bytes", the view, and the path in it that `invoke` stands at.
# It sets no local variable at the top, since the harness would see it.
module NyxDriver
  SCRATCH = File.dirname(__FILE__)
  NOTES = File.open("#{SCRATCH}/notes", "ab").tap { |file| file.sync = true }
  OWN_PID = Process.pid

  class << self
    def main(payload_kind, view, file)
      $_nyx_pay = read("payload")
      $_nyx_pay.force_encoding("UTF-8") if payload_kind == "text"
      $stdout.sync = true
      $LOAD_PATH.unshift("#{view}/lib", view)
      @file = File.expand_path(file, view)
      @scope = TOPLEVEL_BINDING.dup
      # As a variable: setting `$0` itself would also rename the process, and may cut the name short.
      $_nyx_name = @file
      eval("alias $0 $_nyx_name; alias $PROGRAM_NAME $_nyx_name")
      note("version", RUBY_VERSION)
      note("interpreter", RbConfig.ruby) if defined?(RbConfig)
      failure = attempt do
        run("setup")
        # So that wrong syntax shows before `invoke` counts as begun.
        %w[invoke teardown].each { |part| catch(:parsed) { run(part, "throw :parsed\n") } }
      end
      failure ? report(failure) : invoke
    end

    private

    def invoke
      threads = Thread.list
      note("began")
      failure = attempt { run("invoke") }
      note("stopped")
      if (Thread.list - threads).any? { |thread| thread.inspect.include?(@file) }
        note("unrun", "`invoke` ended before a thread of its own did: join it")
      end
      code = failure ? report(failure) : 0
      note_raised(failure) unless code.zero?
      note("code", code)
      keep_evidence
      failure = attempt { run("teardown") }
      (failure && report(failure).nonzero?) || code
    end

    def run(part, first = "")
      code = read("#{part}.code").force_encoding("UTF-8")
      # `require_relative` goes by this path.
      path = part == "invoke" ? @file : "#{File.dirname(@file)}/<#{part}>"
      @scope.eval(first + code, path, 1 - first.count("\n"))
    end

    def attempt
      yield
      nil
    rescue Exception => error
      error
    end

    def read(name)
      File.exist?("#{SCRATCH}/#{name}") ? File.binread("#{SCRATCH}/#{name}") : +""
    end

    # Cut between words: half of a secret could no longer be redacted.
    def note(key, text = "")
      line = [key, *text.to_s.b.split, ""].join(" ")[0, 1000].rpartition(" ").first
      NOTES.write("#{line}\n") if Process.pid == OWN_PID
    end

    # Print it as Ruby would, and give the exit code.
    def report(error)
      return error.status % 256 if error.is_a?(SystemExit)

      lines = error.full_message(highlight: false, order: :top).b.lines
      STDERR.write(lines.reject { |line| line.start_with?("\tfrom #{__FILE__}".b) }.join)
      1
    end

    def note_raised(error)
      names = (error.class.ancestors - Object.ancestors).map(&:name).compact
      note("raised", (names + names.map { |name| name.split("::").last }).uniq.join(" "))
      note("message", error.message)
      # Libraries wrap the error that the system gave them.
      error = error.cause until error.nil? || error.is_a?(SystemCallError)
      note("errno", error.class.name.split("::").last) if error
    end

    # Copy the files that conditions look for, since `teardown` may tidy them away.
    def keep_evidence
      read("keep").split("\n").each_with_index do |path, number|
        if File.realpath(File.dirname(path)).b != File.dirname(path)
          note("unkept", number)
        elsif File.lstat(path).file?
          IO.copy_stream(path, "#{SCRATCH}/kept-#{number}", 1 << 27)
        end
      rescue Errno::ENOENT, Errno::ENOTDIR
        next
      rescue SystemCallError
        note("unkept", number)
      end
    end
  end
end

exit NyxDriver.main(*ARGV.shift(3))
