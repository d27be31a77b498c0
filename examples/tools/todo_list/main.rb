require "json"

item = JSON.parse($stdin.read).fetch("item")
path = File.join(ENV.fetch("MITTEN_WORKSPACE"), "TODO.md")
File.write(path, "- [ ] #{item}\n", mode: "a")
puts JSON.generate(open: File.foreach(path).count { |line| line.start_with?("- [ ]") })
