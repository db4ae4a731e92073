<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <groupId>filetide</groupId>
  <artifactId>filetide-spark-parent</artifactId>
  <version>0.1.0</version>
  <packaging>pom</packaging>
  <description>The filetide streaming source for Apache Spark</description>

  <!-- Both modules compile src/. They differ only in the versions of Scala and Spark. -->
  <modules>
    <module>scala-2.12</module>
    <module>scala-2.13</module>
  </modules>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <project.build.outputTimestamp>2027-01-01T00:00:00Z</project.build.outputTimestamp>
    <maven.test.skip>true</maven.test.skip>
  </properties>

  <build>
    <pluginManagement>
      <plugins>
        <plugin>
          <groupId>net.alchim31.maven</groupId>
          <artifactId>scala-maven-plugin</artifactId>
          <version>4.9.2</version>
          <executions>
            <execution>
              <goals>
                <goal>compile</goal>
              </goals>
            </execution>
          </executions>
          <configuration>
            <sourceDir>${project.basedir}/../src/main/scala</sourceDir>
            <scalaVersion>${scala.version}</scalaVersion>
            <recompileMode>all</recompileMode>
            <checkMultipleScalaVersions>false</checkMultipleScalaVersions>
            <args>
              <arg>-release</arg>
              <arg>${java.release}</arg>
              <arg>-deprecation</arg>
              <arg>-feature</arg>
              <arg>-unchecked</arg>
              <arg>-Xlint</arg>
              <arg>-Xfatal-warnings</arg>
            </args>
            <jvmArgs>
              <jvmArg>-XX:TieredStopAtLevel=1</jvmArg>
              <jvmArg>-XX:+UseSerialGC</jvmArg>
            </jvmArgs>
          </configuration>
        </plugin>
        <plugin>
          <artifactId>maven-resources-plugin</artifactId>
          <version>3.3.1</version>
          <configuration>
            <resources>
              <resource>
                <directory>${project.basedir}/../src/main/resources</directory>
              </resource>
            </resources>
          </configuration>
        </plugin>
        <plugin>
          <artifactId>maven-jar-plugin</artifactId>
          <version>3.4.2</version>
          <executions>
            <!-- A second copy goes into the Python package, whose `register` attaches it. -->
            <execution>
              <id>for-python</id>
              <goals>
                <goal>jar</goal>
              </goals>
              <configuration>
                <outputDirectory>${project.basedir}/../../python/src/filetide/spark/jars</outputDirectory>
                <classifier>python</classifier>
              </configuration>
            </execution>
          </executions>
        </plugin>
      </plugins>
    </pluginManagement>

    <plugins>
      <!-- `mvn -f spark -N spotless:check`, or `spotless:apply` to format. -->
      <plugin>
        <groupId>com.diffplug.spotless</groupId>
        <artifactId>spotless-maven-plugin</artifactId>
        <version>2.43.0</version>
        <inherited>false</inherited>
        <configuration>
          <scala>
            <includes>
              <include>src/**/*.scala</include>
            </includes>
            <scalafmt>
              <version>3.8.1</version>
              <file>${project.basedir}/.scalafmt.conf</file>
            </scalafmt>
          </scala>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
