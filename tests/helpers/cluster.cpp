#include "helpers/cluster.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sched.h>

#include "helpers/paths.hpp"
#include "helpers/run.hpp"
#include "support/descriptor.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace interlock::testing {
namespace {

std::string cluster_script() { return source_path("tests/hosts/cluster"); }

std::string run_cluster_script(std::vector<std::string> words) {
  words.insert(words.begin(), cluster_script());
  const Outcome outcome = run_program(words);
  EXPECT_EQ(outcome.status, 0) << "cluster " << words[1] << ": " << outcome.err;
  return std::string(trim(outcome.out));
}

}  // namespace

bool Cluster::available() {
  static const bool can = run_program({cluster_script(), "available"}).status == 0;
  return can;
}

Cluster::Cluster(int hosts, const std::string& rails, bool ipv6) {
  std::vector<std::string> words{"up", "--hosts", std::to_string(hosts), "--rails", rails};
  if (ipv6) words.emplace_back("--ipv6");
  name_ = run_cluster_script(words);
  if (name_.empty()) fail(ErrorCode::system, "cannot make a cluster");
}

Cluster::~Cluster() { run_cluster_script({"down", name_}); }

void Cluster::enter(int host) const {
  const Descriptor space(::open(fmt::format("/run/netns/{}-{}", name_, host).c_str(), O_RDONLY | O_CLOEXEC));
  if (!space || ::setns(space.get(), CLONE_NEWNET) != 0) fail_errno("enter a network namespace");
}

void Cluster::set_rail(int rail, const std::string& state) const {
  run_cluster_script({"rail", name_, std::to_string(rail), state});
}

std::string Cluster::shell(int host, const std::string& command) const {
  return run_cluster_script({"exec", name_, std::to_string(host), "sh", "-ec", command});
}

std::vector<std::string> Cluster::job(const std::string& placement, std::vector<std::string> command) const {
  command.insert(command.begin(), {cluster_script(), "job", name_, placement});
  return command;
}

}  // namespace interlock::testing
